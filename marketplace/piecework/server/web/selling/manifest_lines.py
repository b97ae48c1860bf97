"""The lines of a manifest that a refusal is about."""

import re
from typing import NamedTuple

_AROUND, _LINE_CHARS = 3, 200
_NUMBERED = re.compile(r"line (\d{1,9}): ", re.ASCII)


class Line(NamedTuple):
    number: int
    text: str
    is_at_fault: bool


def excerpt(detail: str, manifest: str) -> list[Line]:
    """The line that a refusal names, among its neighbours."""
    if not (named := _NUMBERED.match(detail)):
        return []
    return [
        Line(number, text[:_LINE_CHARS], number == int(named[1]))
        for number, text in enumerate(manifest.split("\n"), 1)
        if abs(number - int(named[1])) <= _AROUND
    ]
