"""A three-way merge of the publisher's edits into a new draft, and the diff that reports it.

Capabilities are compared as outlines, in which fields are keyed by their paths rather than their
names.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignAgent, Operation
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, quoted
from piecework_schemas.fields import OwnField
from piecework_schemas.imports import Baseline, Difference, ImportRequest, Outline, Role, Slot
from piecework_schemas.manifests import Capability, Manifest, entry_of

_Plain = dict[str, Any]
_LISTS: dict[str, tuple[Role, bool]] = {
    "inputs": ("input", True),
    "optional_inputs": ("input", False),
    "outputs": ("output", True),
    "optional_outputs": ("output", False),
}
_ABSENT: Any = object()
_KeyPath = tuple[str, ...]


class Routes:
    """An agent's runtime, split into its shared settings and each operation's route."""

    def __init__(self, agent: ForeignAgent) -> None:
        ids = {each.name: f"operation.{index}" for index, each in enumerate(agent.operations)}
        routes = {ids[each.name]: each.route for each in agent.operations}
        runtime: _Plain = wire.to_plain(typed := agent.runtime(routes))
        #: The operations whose routes show that they change nothing.
        self.only_reading = {name for name, id in ids.items() if typed.only_reads(id)}
        self._tables = [
            key
            for key, value in runtime.items()
            if isinstance(value, dict) and not routes.keys().isdisjoint(value)
        ]
        self.settings = self.settings_in(runtime)
        self.by_operation = {name: self.route_in(runtime, id) for name, id in ids.items()}

    def settings_in(self, runtime: _Plain) -> _Plain:
        return {key: value for key, value in runtime.items() if key not in self._tables}

    def route_in(self, runtime: _Plain, id: str) -> _Plain:
        return {key: runtime[key][id] for key in self._tables if id in runtime.get(key, ())}


def runtime_of(settings: _Plain, outlines: Iterable[Outline]) -> _Plain:
    runtime = dict(settings)
    for outline in outlines:
        for key, route in outline.route.items():
            runtime.setdefault(key, {})[outline.id] = route
    return runtime


def head_of(manifest: Manifest, routes: Routes) -> _Plain:
    """The manifest without its name, its capabilities and their routes."""
    head: _Plain = wire.to_plain(manifest)
    del head["capabilities"], head["name"]
    head.pop("fields", None)
    return head | {"runtime": routes.settings_in(head["runtime"])}


def _outline_of(capability: Capability, route: _Plain, for_all: Iterable[OwnField]) -> Outline:
    slots: dict[Role, dict[str, Slot]] = {"input": {}, "output": {}}
    for key, (role, required) in _LISTS.items():
        for field in getattr(capability, key):
            entry = entry_of(field, capability.mapping)
            path = entry.path or field
            # Two outputs may be read from one path.
            place = f"{path} {field}" if path in slots[role] else path
            slots[role][place] = Slot(field, path, required, entry.type, entry.unit)
    fields = {each.name: each for each in (*for_all, *(capability.fields or ()))}
    outline = Outline(
        id=capability.id, terms=terms_of(capability), slots=slots, route=route, fields=fields
    )
    outline.fields = used_fields(outline)
    return outline


def used_fields(outline: Outline) -> dict[str, OwnField]:
    """The own fields of its slots, and then former names, in the order that publishing gives."""
    names = dict.fromkeys(
        slot.field
        for role, required in _LISTS.values()
        for slot in outline.slots[role].values()
        if slot.required == required
    )
    own = {name: outline.fields[name] for name in names if name in outline.fields}
    return own | {name: each for name, each in outline.fields.items() if each.same_as in names}


def has_inputs_for(outline: Outline, operation: Operation) -> bool:
    """Whether it sends all that the operation needs."""
    sent = {slot.path for slot in outline.slots["input"].values()}
    return all(each.path in sent for each in operation.inputs if each.required)


def terms_of(capability: Capability) -> _Plain:
    """In an outline, `streams` has the output's path, which stays when its field is renamed."""
    plain: _Plain = wire.to_plain(capability)
    if capability.streams:
        plain["streams"] = entry_of(capability.streams, capability.mapping).path or plain["streams"]
    return {
        key: value
        for key, value in plain.items()
        if key not in (*_LISTS, "id", "mapping", "fields")
    }


def capability_of(outline: Outline) -> Capability:
    """Raises InvalidManifest."""
    lists = {
        key: [slot.field for slot in outline.slots[role].values() if slot.required == required]
        for key, (role, required) in _LISTS.items()
    }
    plain = {"id": outline.id, **outline.terms, **lists, "mapping": _mapping(outline.slots)}
    path = plain.pop("streams", None)
    for slot in outline.slots["output"].values():
        if slot.path == path and slot.required and not slot.type:
            plain["streams"] = slot.field
    capability = wire.convert(plain, Capability, InvalidManifest)
    capability.fields = tuple(used_fields(outline).values()) or msgspec.UNSET
    return capability


def _mapping(slots: Mapping[Role, Mapping[str, Slot]]) -> _Plain:
    entries: _Plain = {}
    for slot in (*slots["input"].values(), *slots["output"].values()):
        entry = {"path": slot.path, "type": slot.type, "unit": slot.unit}
        if entries.setdefault(slot.field, entry) != entry:
            raise InvalidManifest(
                f'"{slot.field}" stands for two of its fields. Give each its own.'
            )
    short = {
        field: entry if entry["type"] or entry["unit"] else entry["path"]
        for field, entry in entries.items()
    }
    return {field: entry for field, entry in short.items() if entry != field}


def by_operation(
    edited: Manifest, baseline: Baseline | None, routes: Routes
) -> tuple[dict[str, Outline], list[Outline]]:
    """The imported capabilities by operation, found by id or route; and the hand-written ones."""
    runtime = wire.to_plain(edited.runtime)
    by_id = {id: name for name, id in baseline.ids.items()} if baseline else {}
    former = {name: each.route for name, each in baseline.operations.items()} if baseline else {}
    by_route = {_spelling(route): name for name, route in (routes.by_operation | former).items()}
    found: dict[str, Outline] = {}
    others = []
    for capability in sorted(edited.capabilities, key=lambda each: each.id not in by_id):
        outline = _outline_of(
            capability, routes.route_in(runtime, capability.id), edited.fields or ()
        )
        name = by_id.get(capability.id) or by_route.get(_spelling(outline.route))
        if name is None or name in found:
            others.append(outline)
        else:
            found[name] = outline
    return found, others


def merged(base: Any, edited: Any, fresh: Any, conflicts: list[_KeyPath], at: _KeyPath = ()) -> Any:
    """Merges the changes from `base` to `edited` into `fresh`.

    Where both changed a value, the edit wins, and its place is added to `conflicts`.
    """
    if edited in (base, fresh):
        return fresh
    if fresh == base:
        return edited
    if not all(isinstance(each, dict) for each in (base, edited, fresh)):
        conflicts.append(at)
        return edited
    values = {}
    for key in edited | fresh:
        was, ours, theirs = (each.get(key, _ABSENT) for each in (base, edited, fresh))
        values[key] = merged(was, ours, theirs, conflicts, (*at, key))
    return {key: value for key, value in values.items() if value is not _ABSENT}


def merged_outline(
    base: Outline, edited: Outline, fresh: Outline, conflicts: list[_KeyPath]
) -> Outline:
    # A field that was edited out of the slots may have to come back, and keeps its definition.
    edited = replace(edited, fields=_unused(base, edited) | edited.fields)
    was, ours, theirs = map(msgspec.to_builtins, (base, edited, fresh))
    outline = msgspec.convert(merged(was, ours, theirs, conflicts), Outline)
    for role, slots in base.slots.items():
        for place, was_there in slots.items():
            if not (slot := fresh.slots[role].get(place)):
                outline.slots[role].pop(place, None)
            elif role == "input" and slot.required and not was_there.required:
                # No call would succeed without it, even if it was edited out while optional.
                outline.slots[role].setdefault(place, slot)
    return outline


def _unused(base: Outline, edited: Outline) -> dict[str, OwnField]:
    used = {slot.field for slots in edited.slots.values() for slot in slots.values()}
    return {name: field for name, field in base.fields.items() if name not in used}


def merged_head(
    edited: Manifest, request: ImportRequest, routes: Routes, fresh: dict[str, Any]
) -> tuple[dict[str, Any], list[_KeyPath]]:
    """Merges the head.

    The URL changes only if the publisher asks, as customers' data goes there.
    """
    before, baseline = head_of(edited, routes), request.baseline
    base = baseline.head if baseline else fresh
    conflicts: list[_KeyPath] = []
    head: dict[str, Any] = merged(base, before, fresh, conflicts)
    if fresh["version"] != base.get("version"):
        head["version"] = fresh["version"]
    is_moved = request.url or (baseline and request.source_url not in (None, baseline.source_url))
    urls = [
        each["runtime"].get("url") for each in ((fresh, before) if is_moved else (before, fresh))
    ]
    if url := urls[0] or urls[1]:
        head["runtime"] = head["runtime"] | {"url": url}
    return head, [
        conflict for conflict in conflicts if conflict not in (("version",), ("runtime", "url"))
    ]


def kept(capability: str | None, conflicts: list[_KeyPath]) -> list[Difference]:
    """Reports conflicts, except in ids and field names, which renaming a listing causes."""
    return [
        Difference("kept", capability, f"{_named(place)}: your edit, though the source changed")
        for place in conflicts
        if place[0] not in ("id", "slots")
    ]


def differences(before: Mapping[str, Outline], after: Mapping[str, Outline]) -> list[Difference]:
    """The changes between two sets of outlines, each keyed by operation name."""
    found = [
        Difference("removed", outline.id, f"the operation {quoted(name)}")
        for name, outline in before.items()
        if name not in after
    ]
    for name, outline in after.items():
        if name in before:
            kept_fields = {k: v for k, v in outline.fields.items() if k in before[name].fields}
            was = replace(before[name], fields={k: before[name].fields[k] for k in kept_fields})
            pair = (was, replace(outline, fields=kept_fields))
            found += changes(outline.id, *map(msgspec.to_builtins, pair))
        else:
            found.append(Difference("added", outline.id, f"the operation {quoted(name)}"))
    return found


def changes(
    capability: str | None, before: Any, after: Any, at: _KeyPath = ()
) -> Iterator[Difference]:
    if before == after:
        return
    if before is _ABSENT or after is _ABSENT:
        yield Difference("added" if before is _ABSENT else "removed", capability, _named(at))
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            pair = (before.get(key, _ABSENT), after.get(key, _ABSENT))
            yield from changes(capability, *pair, (*at, key))
    else:
        detail = f"{_named(at)}: {_shown(before)} is now {_shown(after)}"
        yield Difference("changed", capability, detail)


def _named(place: _KeyPath) -> str:
    match place:
        case ("slots", role, path, *rest):
            return " ".join([f"the {role} {quoted(path)}", *(f"({key})" for key in rest)])
        case ("terms", *rest):
            return ".".join(rest)
    return ".".join(place)


def _shown(value: object) -> str:
    text = value if isinstance(value, str) else wire.encode(value).decode()
    return quoted(text, 60) if isinstance(value, str) or len(text) > 60 else text


def _spelling(route: object) -> bytes:
    return msgspec.json.encode(route, order="sorted")
