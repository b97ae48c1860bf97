"""Truncates long values for a model, keeping their shape and saying what was left out."""

import re
from itertools import islice
from typing import Any

from piecework_schemas import wire

_FEWEST_TEXT_CHARS = 80
_FEWEST_KEYS = 20
_CUT_FIGURE = re.compile(r"\d[\d.,]*$")


def as_json(value: object) -> str:
    return wire.encode(value).decode()


def clipped(text: str, most_chars: int) -> str:
    """Truncates text, but never inside a number, which would then read as a different one."""
    if len(text) <= most_chars:
        return text
    kept = text[: most_chars - 1]
    return (_CUT_FIGURE.sub("", kept) if text[most_chars - 1] in "0123456789.," else kept) + "…"


def trimmed(value: Any, most_chars: int) -> Any:
    """Keeps as much of plain data as fits in about `most_chars` of JSON."""
    if len(whole := as_json(value)) <= most_chars:
        return value
    best, low, high = clipped(whole, most_chars), 1, most_chars
    while low <= high:
        size = (low + high) // 2
        if len(as_json(candidate := _within(value, size))) <= most_chars:
            best, low = candidate, size + 1
        else:
            high = size - 1
    return best


def _within(value: Any, size: int) -> Any:
    """Keeps `size` items of each list.

    Strings and objects keep more, since they identify things.
    """
    match value:
        case str():
            return clipped(value, _FEWEST_TEXT_CHARS + 20 * size)
        case list():
            rest = [f"… {len(value) - size} more of {len(value)}"] if len(value) > size else []
            return [_within(item, size) for item in value[:size]] + rest
        case dict():
            kept = {key: _within(value[key], size) for key in islice(value, _FEWEST_KEYS + size)}
            left = len(value) - len(kept)
            return kept | {"…": f"{left} more keys"} if left else kept
    return value
