"""Normalizing and comparing third-party names and text, and making listing names and ids.

A capability's id is ACCOUNT.LISTING.OPERATION.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from hashlib import sha256
from itertools import chain
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from piecework_adapters.connectors.agents import ForeignAgent, Operation
from piecework_schemas import limits
from piecework_schemas.imports import ImportRequest
from piecework_schemas.names import snake_case
from piecework_schemas.words import pairs_in, segments_in

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_HASH_CHARS = 6
_ACCOUNT_CHARS, _LISTING_CHARS, _NAME_CHARS = 16, 20, 40
_LATEST_REVISION = 99
_REVISION = re.compile(r"-v\d\d?$")


def words_in(text: str) -> set[str]:
    """The singular words of a text, without stop words. Unspaced text gives pairs of characters."""
    segments = (chain(words, pairs_in(run)) for words, run in segments_in(text))
    return {word.removesuffix("s") for word in chain.from_iterable(segments)}


def overlap(some: Set[str], others: Set[str]) -> float:
    """The Dice coefficient of two sets of words."""
    return 2 * len(some & others) / max(1, len(some) + len(others))


def with_hash(name: str, source: str, most_chars: int = limits.NAME_CHARS) -> str:
    """The name with a short hash of `source` appended, to tell it from equal names."""
    mark = sha256(source.encode(errors="replace")).hexdigest()[:_HASH_CHARS]
    return f"{name[: most_chars - _HASH_CHARS - 1].rstrip('_-')}_{mark}".lstrip("_")


def shortened(name: str, most_chars: int = limits.NAME_CHARS) -> str:
    return name if len(name) <= most_chars else with_hash(name, name, most_chars)


def prose(text: str) -> str:
    """The text cleaned and truncated for use as a description. Empty if it is blank."""
    clean = _CONTROL.sub(" ", text[: 2 * limits.DESCRIPTION_CHARS].replace("\r\n", "\n"))
    clean = "\n".join(line.rstrip() for line in clean.split("\n")).strip()
    most = limits.DESCRIPTION_CHARS
    return clean if len(clean) <= most else f"{clean[: most - 1]}…"


def listing_name(request: ImportRequest, agent: ForeignAgent) -> str:
    if chosen := request.choices.name or (request.edited and request.edited.name):
        return chosen
    file = PurePosixPath(request.file_name or "").stem
    host = urlsplit(request.source_url or request.url or "").hostname or ""
    names = (snake_case(each.lower()) for each in (agent.name, request.target or "", file, host))
    name = next(filter(None, names), request.kind).replace("_", "-")
    return name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS + 1].rsplit("-", 1)[0]


def stems_of(operations: Iterable[Operation], earlier: Mapping[str, str]) -> dict[str, str]:
    """Each operation's part of its id.

    It does not depend on their order, or change when more are added.
    """
    plain = {each.name: snake_case(each.short_name or each.name) for each in operations}
    kept = {name: earlier[name] for name in plain if name in earlier}
    claims = Counter(stem for name, stem in plain.items() if name not in kept)
    taken = set(kept.values())

    def stem(name: str) -> str:
        own = plain[name]
        is_clear = own and own not in taken and (claims[own] == 1 or own == name)
        return own if is_clear else with_hash(own or "operation", name)

    return {name: kept.get(name) or stem(name) for name in plain}


def account_prefix(account: str) -> str:
    """The first word of the ids that this account's imports get."""
    return shortened(account, _ACCOUNT_CHARS)


def capability_id(account: str | None, listing: str, stem: str) -> str:
    prefix = f"{shortened(listing, _LISTING_CHARS)}."
    if account:
        prefix = f"{account_prefix(account)}.{prefix}"
    return prefix + shortened(stem, limits.NAME_CHARS - len(prefix) - len(f"-v{_LATEST_REVISION}"))


def revisions(id: str, own_id: str) -> Iterator[str]:
    """The ids to try (`-v2`, `-v3` and so on) when a contract no longer fits.

    A chosen id has none.
    """
    if own_id in (id, _REVISION.sub("", id)):
        latest = 1 if id == own_id else int(id.rpartition("-v")[2])
        yield from (f"{own_id}-v{number}" for number in range(latest + 1, _LATEST_REVISION + 1))
