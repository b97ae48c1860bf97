"""One entry of a capability's `mapping`, and the paths that it may name."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from piecework_schemas import limits
from piecework_schemas.errors import quoted
from piecework_schemas.names import Label, Slug

SimpleType = Literal["string", "number", "integer", "boolean"]
Path = tuple[str | int, ...]

_KEY = r'[^\s.\[\]"](?:[^.\[\]"]*[^\s.\[\]"])?'
_PART = re.compile(rf'\.(?P<key>{_KEY})|\["(?P<quoted>[^"]+)"\]|\[(?P<index>[0-9]+)\]')


class MappingEntry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where an agent keeps a field, and in what unit and type. Each defaults to the field's."""

    path: Label | None = None
    unit: Slug | None = None
    type: SimpleType | None = None


Entries = dict[str, str | MappingEntry]


def entry_of(name: str, entries: Entries) -> MappingEntry:
    """A field's entry in its long form, whether it has a short one or none."""
    entry = entries.get(name)
    return entry if isinstance(entry, MappingEntry) else MappingEntry(path=entry)


def path_of(name: str, entries: Entries) -> Path:
    """The keys and indexes that lead to a field in the agent's shape."""
    text = entry_of(name, entries).path
    try:
        return (name,) if text is None else _parse(text)
    except ValueError as fault:
        raise ValueError(f"the mapping of {quoted(name)}: {fault}") from None


def require_workable(entries: Entries, inputs: Iterable[str]) -> None:
    """Refuse a bad path, and inputs that cannot all be put in one object."""
    for name in entries:
        path_of(name, entries)
    claims: dict[Path, tuple[str, type | None]] = {}
    for name in inputs:
        _claim(path_of(name, entries), name, claims)


def _claim(path: Path, name: str, claims: dict[Path, tuple[str, type | None]]) -> None:
    """Inputs may share an object or a list on their way, but not the place where one ends."""
    for length in range(1, len(path) + 1):
        next_part = type(path[length]) if length < len(path) else None
        owner, owners_next_part = claims.setdefault(path[:length], (name, next_part))
        if owner != name and (next_part is None or next_part is not owners_next_part):
            raise ValueError(
                f"the mapping sends the inputs {quoted(owner)} and {quoted(name)} to paths "
                "that collide. Give each a place of its own"
            )


def _parse(text: str) -> Path:
    dotted = text if text.startswith('["') else f".{text}"
    parts = list(_PART.finditer(dotted))
    if sum(len(part[0]) for part in parts) != len(dotted):
        raise ValueError(f'{quoted(text)} is not a path like "title", "a.b" or "items[0].name"')
    if len(parts) > limits.NESTING_DEPTH:
        raise ValueError(f"a path may have {limits.NESTING_DEPTH} parts at most")
    return tuple(part["key"] or part["quoted"] or _index(part["index"]) for part in parts)


def _index(digits: str) -> int:
    if int(digits) >= limits.FIELDS_PER_CAPABILITY:
        raise ValueError(f"an index must be below {limits.FIELDS_PER_CAPABILITY}")
    return int(digits)
