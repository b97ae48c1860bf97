"""Finds the numbers in a text, so that those in a model's answer can be traced to a source."""

import re
import unicodedata
from collections.abc import Iterator

#: A digit of another script, such as Arabic or Devanagari.
_DIGIT = re.compile(r"[^\D0-9]")
_FIGURE = re.compile(r"[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")
_LIST_NUMBER = re.compile(r"^[ \t]*([0-9]{1,3})[.)] ", re.MULTILINE)


def figures_in(text: str) -> list[str]:
    """The distinct numbers, normalized: "1,200.50" becomes "1200.5".

    Numbers in words are missed.
    """
    text = _DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", text))
    return list(dict.fromkeys(map(_plain, _FIGURE.findall(text))))


def unfounded_figures(text: str, facts: object) -> list[str]:
    """The figures in a model's text that `facts`, which is plain JSON data, does not hold."""
    known = set(figures_of(facts))
    return [figure for figure in claimed_in(text) if figure not in known]


def claimed_in(answer: str) -> list[str]:
    """Like `figures_in`, but ignores the numbering of a list that counts up from 1."""
    last = 0

    def without_number(line: re.Match[str]) -> str:
        nonlocal last
        if int(line[1]) not in (1, last + 1):
            return line[0]
        last = int(line[1])
        return ""

    return figures_in(_LIST_NUMBER.sub(without_number, answer))


def figures_of(data: object) -> Iterator[str]:
    """The numbers in plain data, and the length of each list that has not been truncated."""
    match data:
        case dict():
            for key, value in data.items():
                yield from (*figures_in(key), *figures_of(value))
        case list():
            if not (data and str(data[-1]).startswith("… ")):
                yield str(len(data))
            for item in data:
                yield from figures_of(item)
        case float():
            # 0.1 + 0.2 is 0.30000000000000004, and anyone would write 0.3.
            yield from figures_in(f"{data} {data:.10f}")
        case str() | int():
            yield from figures_in(str(data))


def _plain(figure: str) -> str:
    whole, _, fraction = figure.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction.rstrip('0')}".rstrip(".")
