"""Writes a manifest as YAML without its defaults, and keeps the comments of an earlier file."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from piecework_schemas import wire
from piecework_schemas.documents.tree import CURLY_QUOTE_CHARS
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.money import ZERO
from piecework_schemas.prices import Price

_Plain = dict[str, Any]
#: These are escaped: left bare, they would be read as indentation or as the end of a line.
_UNSEEN = re.compile("[\xa0\x85\u2028\u2029]")
_DUMPER: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_KeyPath = tuple[str, ...]
_COMMENT = re.compile(r"(?<!\S)#.*")
#: After each of YAML's line breaks.
_BREAK = re.compile("(?<=[\n\x85\u2028\u2029])")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Dumper(_DUMPER):  # type: ignore[misc]
    def ignore_aliases(self, _: object) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    """Quotes any string that could be read as another type, as "1e3" could be in YAML 1.2."""
    is_risky = text[:1] in f"+-.0123456789{CURLY_QUOTE_CHARS}" or text.lower() in (
        "null",
        "true",
        "false",
    )
    style = '"' if _UNSEEN.search(text) else "|" if "\n" in text else '"' if is_risky else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _text)


def as_yaml(manifest: Manifest) -> str:
    text: str = yaml.dump(
        _brief(manifest), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100
    )
    return text.replace("\xa0", "\\_")


def largest_bytes(manifest: _Plain) -> int:
    """The manifest's size as `--json` prints it, which is an upper bound for its YAML."""
    return len(msgspec.json.format(wire.encode(manifest), indent=2))


def _brief(manifest: Manifest) -> _Plain:
    plain = _without(wire.to_plain(manifest), {"shared_with": [], "accepts_checks": False})
    plain["capabilities"] = [_brief_capability(each) for each in plain["capabilities"]]
    # Routes are long and seldom edited, so they come last.
    plain["runtime"] = plain.pop("runtime")
    return plain


def _brief_capability(plain: _Plain) -> _Plain:
    usual = wire.to_plain(
        Capability(id="", description="", inputs=(), outputs=(), price=Price(ZERO))
    )
    del usual["inputs"], usual["timeout_seconds"], usual["price"]["base"]
    if plain["price"]["per_tool_call"] != usual["price"]["per_tool_call"]:
        del usual["max_tool_calls"]
    return _without(plain, usual) | {"price": _without(plain["price"], usual["price"])}


def _without(plain: _Plain, defaults: _Plain) -> _Plain:
    return {key: value for key, value in plain.items() if (key, value) not in defaults.items()}


def with_comments_of(earlier: str, fresh: str) -> str:
    """Copies comments into `fresh`.

    Each goes above its entry or, if that is gone, above its parent.
    """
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
        self.entries: list[tuple[_KeyPath, int]] = []
        #: By line, the column up to which a "#" may be part of a value.
        self._taken: dict[int, int] = {}
        filled = (each for each in yaml.compose_all(text, _LOADER) if each.value)
        self._visit(next(filled, None), (), 0)

    def comments(self) -> Iterator[tuple[_KeyPath, str]]:
        """Each comment with the entry on its line, or else the next one.

        A file's header has no entry.
        """
        places = {line: place for place, line in self.entries}
        first = min((line for place, line in self.entries if place), default=0)
        place: _KeyPath = ()
        found = []
        for line, text in reversed([*enumerate(self._lines)]):
            place = places.get(line, place) if line >= first else ()
            if comment := _COMMENT.search(text, self._taken.get(line, 0)):
                found.append((place, comment[0].rstrip()))
        return reversed(found)

    def _visit(self, node: Any, place: _KeyPath, line: int) -> None:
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
    """A node's key. A capability's is the last part of its id, which survives an account prefix."""
    if isinstance(node, yaml.MappingNode):
        return next((_name(value) for key, value in node.value if key.value == "id"), "")
    return str(node.value).rpartition(".")[2]
