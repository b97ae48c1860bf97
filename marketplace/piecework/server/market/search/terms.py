"""From text to the terms that it is found by."""

import re
from functools import lru_cache
from unicodedata import normalize

from piecework.server.unspaced import UNSPACED, pairs_in

_RUN = re.compile(f"([{UNSPACED}]+)|([^\\W_{UNSPACED}]{{1,40}})")
_ASCII_WORD = re.compile("[a-z0-9]{1,40}")
_ACCENTS = re.compile("[\u0300-\u036f]")
_FILLER = re.compile(
    r"[a-z]|an|the|and|or|but|if|then|than|so|as|at|by|for|from|in|into|of|on|onto|out|to|up|with"
    r"|about|is|are|was|were|be|been|am|do|does|did|has|have|had|can|could|will|would|shall|should"
    r"|may|might|must|it|its|this|that|these|those|there|here|me|my|we|us|our|you|your|he|him|his"
    r"|she|her|they|them|their|what|which|who|whose|when|where|why|how|all|any|some|each|every|no"
    r"|not|also|just|very|please|want|wants|need|needs|like|get|gets|give|gives|make|makes|tell"
    r"|let|something|anything"
)
_UNSPACED_FILLER = re.compile(
    "请帮|帮我|给我|我想|我要|我们|一下|一个|这个|这段|这篇|这些|那个|可以|的|了|吗"
)
#: Applied in turn. Each leaves enough of the word to tell it from others.
_ENDINGS = (
    (r"(?<=..)ie[sd]$", "y"),
    (r"(?<=..[^sui])s$", ""),
    (r"(?<=...)(?:ing|(?<!e)ed)$", ""),
    (r"(?<=....)(?:er|or|(?<=[st])ion)$", ""),
    (r"(?<=...)[ey]$", ""),
    (r"(?<=....)i(?:[sz]|[sz]at)$", ""),
    (r"(?<=..)([b-df-hj-np-tv-z])\1$", r"\1"),
    (r"yz$", "ys"),
)


def terms_in(text: str) -> list[str]:
    """What a text is filed under, in order. Unspaced scripts go by characters and their pairs."""
    return _terms(text, with_characters=True)


def terms_asked(text: str) -> list[str]:
    """What a query looks for. A character counts only where it stands alone."""
    return list(dict.fromkeys(_terms(text, with_characters=False)))


def _terms(text: str, *, with_characters: bool) -> list[str]:
    if text.isascii():
        return list(filter(None, map(_stem, _ASCII_WORD.findall(text.lower()))))
    terms = []
    for run, word in _RUN.findall(_folded(text)):
        if run:
            terms += pairs_in(run)
            terms += run if with_characters or len(run) == 1 else ""
        elif stem := _stem(word):
            terms.append(stem)
    return terms


def _folded(text: str) -> str:
    plain = normalize("NFC", _ACCENTS.sub("", normalize("NFKD", text))).casefold()
    return _UNSPACED_FILLER.sub(" ", plain)


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str | None:
    """None for a word that says nothing of a subject."""
    if not word.isalpha():
        return word
    if _FILLER.fullmatch(word):
        return None
    for ending, replacement in _ENDINGS:
        word = re.sub(ending, replacement, word)
    return word
