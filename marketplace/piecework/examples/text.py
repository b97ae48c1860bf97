"""Text helpers for the examples: truncation, formatting, stemming, sentences and keywords."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹"}
#: Chinese and Japanese have no spaces, so each pair of characters counts as a word.
_WIDE = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_WIDE}]{{2}}))|([^\W_{_WIDE}]+)")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")
_FILLER = re.compile(
    r"an?|the|and|or|of|to|in|on|at|by|for|from|with|up|as|is|are|be|it|its|this|that|s|t"
    r"|i|my|we|our|you|your|all|any|do|does|can|will|has|have"
)
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_KEYWORDS = 6
_KEYWORD = re.compile(r"\b[^\W\d_]{3,40}\b")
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


def clipped(text: str, most_chars: int = 200) -> str:
    """On one line, with no control characters, and cut short if need be."""
    words = " ".join(text.split())[: most_chars + 1]
    line = "".join(each for each in words if each.isprintable() or each in _JOINERS).strip()
    return line if len(line) <= most_chars else f"{line[: most_chars - 1].rstrip()}…"


def sentence(text: str) -> str:
    """With a full stop, unless it ends in a mark of its own."""
    has_stop = unicodedata.normalize("NFKC", text).endswith((*".!?", "\N{IDEOGRAPHIC FULL STOP}"))
    return text if has_stop else f"{text}."


def listed(items: Sequence[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 4 more"."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: float, currency: str | None) -> str:
    is_below_cents = value < 0.1 and round(value, 2) != value
    figure = f"{value:.2g}" if is_below_cents else f"{value:,.2f}".removesuffix(".00")
    if currency in _SIGNS:
        return f"{_SIGNS[currency]}{figure}"
    return f"{figure} {currency or ''}".strip()


def stems(text: str) -> frozenset[str]:
    """The stems of a text's words, without stop words. "syncs" and "syncing" have the same stem."""
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(_ENDING.sub("", word) for word in words if not _FILLER.fullmatch(word))


@dataclass(frozen=True)
class Digest:
    summary: str
    keywords: list[str]


def is_prose(text: str) -> bool:
    """Whether the text ends as a sentence does. Headings, bylines and menus do not."""
    return text.rstrip().rstrip(_CLOSERS).endswith(_STOPS)


def sentences_of(text: str) -> list[str]:
    """The distinct sentences in order, or the distinct lines if there is no sentence."""
    pieces = dict.fromkeys(filter(None, map(str.strip, _SENTENCE_GAP.split(text))))
    return [piece for piece in pieces if is_prose(piece)] or list(pieces)


def content_words(text: str) -> list[str]:
    return [word for word in _KEYWORD.findall(text.lower()) if word not in _COMMON_WORDS]


def keywords_of(counts: Counter[str]) -> list[str]:
    return [word for word, _ in counts.most_common(_KEYWORDS)]
