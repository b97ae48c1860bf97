"""What both summarizers give, and how both find a text's sentences and telling words."""

import re
from collections import Counter
from dataclasses import dataclass

_KEYWORDS = 6
_WORD = re.compile(r"\b[^\W\d_]{3,40}\b")
_CLOSERS = "\"')\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_WIDE_STOPS = "\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_STOPS = (*".!?", *_WIDE_STOPS)
_SENTENCE_GAP = re.compile(
    rf"\n|(?:(?<=[.!?])|(?<=[.!?][{_CLOSERS}])) (?![a-z])|(?<=[{_WIDE_STOPS}])"
)
_COMMON = """
    about after again all also always and any are because been before being between both but can
    could did does each for from had has have her here him his how into its just may more most not
    now off once one only other our out over own said says she should since some such than that
    the their them then there these they this those through too under until very was were what
    when where which while who why will with would you your
"""
_COMMON_WORDS = frozenset(_COMMON.split())


@dataclass(frozen=True)
class Digest:
    summary: str
    keywords: list[str]


def is_prose(text: str) -> bool:
    """Headings, bylines and menus do not end as a sentence does."""
    return text.rstrip().rstrip(_CLOSERS).endswith(_STOPS)


def sentences_of(text: str) -> list[str]:
    """Each sentence once, in order; or each line, where there is no sentence."""
    pieces = dict.fromkeys(filter(None, map(str.strip, _SENTENCE_GAP.split(text))))
    return [piece for piece in pieces if is_prose(piece)] or list(pieces)


def telling_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.lower()) if word not in _COMMON_WORDS]


def keywords_of(counts: Counter[str]) -> list[str]:
    return [word for word, _ in counts.most_common(_KEYWORDS)]
