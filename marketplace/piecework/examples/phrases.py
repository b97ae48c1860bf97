"""Words: fitting a stranger's onto a line, comparing them, and writing lists and amounts."""

import re
import unicodedata
from collections.abc import Sequence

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
    """The words that carry meaning, so cut that "syncs" and "syncing" are one."""
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(_ENDING.sub("", word) for word in words if not _FILLER.fullmatch(word))
