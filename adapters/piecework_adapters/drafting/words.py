"""Strangers' names and texts: how alike they are, and their forms in a manifest."""

import re
import unicodedata
from collections.abc import Set
from functools import lru_cache
from hashlib import sha256
from itertools import chain

from piecework_schemas import limits
from piecework_schemas.words import tokens_in

#: Where a word starts within `pageTitle` or `HTMLPage`, but not within `userIDs`.
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b)[a-z])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_MARK_CHARS = 6


def words_in(text: str) -> set[str]:
    """Without stop words, and in the singular. Unspaced text gives its pairs of characters."""
    words = (token.pairs() if token.is_unspaced else [token.text] for token in tokens_in(text))
    return {word.removesuffix("s") for word in chain.from_iterable(words)}


def overlap(some: Set[str], others: Set[str]) -> float:
    return 2 * len(some & others) / max(1, len(some) + len(others))


def snake_case(name: str) -> str:
    """Empty for a name that has no Latin letter or digit."""
    return _snake_case(name[: limits.MESSAGE_CHARS])


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return "_".join(re.findall("[a-z0-9]+", _HUMP.sub("_", plain).lower()))


def marked(name: str, source: str, most_chars: int = limits.NAME_CHARS) -> str:
    """The name, told apart from its like by a mark that depends on `source` alone."""
    mark = sha256(source.encode(errors="replace")).hexdigest()[:_MARK_CHARS]
    return f"{name[: most_chars - _MARK_CHARS - 1].rstrip('_-')}_{mark}".lstrip("_")


def shortened(name: str, most_chars: int = limits.NAME_CHARS) -> str:
    return name if len(name) <= most_chars else marked(name, name, most_chars)


def prose(text: str) -> str:
    """As a description may be. Empty for a blank one."""
    clean = _CONTROL.sub(" ", text[: 2 * limits.DESCRIPTION_CHARS].replace("\r\n", "\n"))
    clean = "\n".join(line.rstrip() for line in clean.split("\n")).strip()
    most = limits.DESCRIPTION_CHARS
    return clean if len(clean) <= most else f"{clean[: most - 1]}…"
