"""Text analysis for search: tokenizing, stop words and stemming."""

import re
from functools import lru_cache
from operator import itemgetter
from unicodedata import normalize

from piecework_schemas.words import pairs_in, segments_in

_ACCENTS = re.compile("[\u0300-\u036f]")
_shortened = itemgetter(slice(40))
#: Beyond the stop words: how a request is phrased, which says nothing of its subject.
_ASKING = re.compile(
    r"please|wants?|needs?|like|gets?|gives?|makes?|tell|let|something|anything|no|not"
)
_UNSPACED_FILLER = re.compile(
    "请帮|帮我|给我|我想|我要|我们|一下|一个|这个|这段|这篇|这些|那个|可以|的|了|吗"
)
#: Applied in turn. Each leaves enough of the word to tell it from others. To judge a change, run
#: `python -m benchmarks.search --relevance`. Snowball's English stemmer misses more pairs there.
_ENDINGS = (
    (r"(?<=..)ie[sd]$|(?<=...)iers?$", "y"),
    (r"(?<=..)ifications?$", "ify"),
    (r"(?:(?<=..[^s])|(?<=^id))s$", ""),
    (r"^us(?:ed|ing)$", "use"),
    (r"(?<=...)(?:ing|(?<!e)ed)$", ""),
    (r"(?<=....)(?:er|or|ment|(?<=[st])(?:ion|ive))$", ""),
    (r"(?<=...)[ey]$", ""),
    (r"(?<=....)i(?:[sz]|[sz]at)$|(?<=.....)at$", ""),
    (r"(?<=..[aiu])s$", ""),
    (r"y(?:z|si)$", "ys"),
    (r"(?<=..)(?<!^..(?=ll))([b-df-hj-np-tv-z])\1$", r"\1"),
)
_RULES = [(re.compile(ending), replacement) for ending, replacement in _ENDINGS]


def terms_in(text: str) -> list[str]:
    """A text's index terms, in order. Unspaced scripts give characters and their pairs."""
    return _terms(text, with_characters=True)


def query_terms(text: str) -> list[str]:
    """A query's distinct terms. A single character counts only where it stands alone."""
    return list(dict.fromkeys(_terms(text, with_characters=False)))


def _terms(text: str, *, with_characters: bool) -> list[str]:
    terms: list[str] = []
    for words, run in segments_in(text if text.isascii() else _folded(text)):
        terms += filter(None, map(_stem, map(_shortened, words)))
        if run:
            terms += pairs_in(run)
            terms += run if with_characters or len(run) == 1 else ""
    return terms


def _folded(text: str) -> str:
    return _UNSPACED_FILLER.sub(" ", normalize("NFC", _ACCENTS.sub("", normalize("NFKD", text))))


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str | None:
    """None for a word that says nothing of a subject."""
    if not word.isalpha():
        return word
    if _ASKING.fullmatch(word):
        return None
    for ending, replacement in _RULES:
        word = ending.sub(replacement, word)
    return word
