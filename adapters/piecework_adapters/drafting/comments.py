"""Carries a person's comments over to a manifest that is written afresh."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_Place = tuple[str, ...]
_COMMENT = re.compile(r"(?<!\S)#.*")
#: After each of YAML's line breaks.
_BREAK = re.compile("(?<=[\n\x85\u2028\u2029])")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def with_comments_of(earlier: str, fresh: str) -> str:
    """Each goes above its entry or, if that is gone, above the one that held it."""
    lines, starts = _BREAK.split(fresh), dict(_Layout(fresh).entries)
    above: dict[int, list[str]] = {}
    for place, comment in _Layout(earlier).comments():
        line = next(starts[place[:n]] for n in range(len(place), -1, -1) if place[:n] in starts)
        above.setdefault(line, []).append(comment)
    for line, comments in above.items():
        indent = lines[line].removesuffix(lines[line].lstrip())
        lines[line] = "".join(f"{indent}{comment}\n" for comment in comments) + lines[line]
    return "".join(lines)


class _Layout:
    def __init__(self, text: str) -> None:
        self._lines = _BREAK.split(text)
        #: Each key and list item, with the line on which it starts.
        self.entries: list[tuple[_Place, int]] = []
        #: By line, the column up to which a "#" may be part of a value.
        self._taken: dict[int, int] = {}
        filled = (each for each in yaml.compose_all(text, _LOADER) if each.value)
        self._visit(next(filled, None), (), 0)

    def comments(self) -> Iterator[tuple[_Place, str]]:
        """One belongs to the entry on its line, or else the next. A heading belongs to none."""
        places = {line: place for place, line in self.entries}
        first = min((line for place, line in self.entries if place), default=0)
        place: _Place = ()
        found = []
        for line, text in reversed([*enumerate(self._lines)]):
            place = places.get(line, place) if line >= first else ()
            if comment := _COMMENT.search(text, self._taken.get(line, 0)):
                found.append((place, comment[0].rstrip()))
        return reversed(found)

    def _visit(self, node: Any, place: _Place, line: int) -> None:
        self.entries.append((place, line))
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                self._take(key)
                self._visit(value, (*place, _name(key)), key.start_mark.line)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._visit(item, (*place, _name(item)), item.start_mark.line)
        elif node:
            self._take(node)

    def _take(self, scalar: Any) -> None:
        start, end = scalar.start_mark, scalar.end_mark
        self._taken |= {n: len(self._lines[n]) for n in range(start.line, end.line)}
        self._taken[end.line] = max(end.column, self._taken.get(end.line, 0))


def _name(node: Any) -> str:
    """A capability goes by its id's last part, which stays when its account is put in front."""
    if isinstance(node, yaml.MappingNode):
        return next((_name(value) for key, value in node.value if key.value == "id"), "")
    return str(node.value).rpartition(".")[2]
