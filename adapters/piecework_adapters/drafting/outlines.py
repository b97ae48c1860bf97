"""Between a manifest's capabilities and outlines, in which each field is found by its place."""

from collections.abc import Iterable, Mapping
from typing import Any

from piecework_adapters.foreign.agents import ForeignAgent
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.imports import Outline, Role, Slot
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.mapping_entries import entry_of

_Plain = dict[str, Any]
_LISTS: dict[str, tuple[Role, bool]] = {
    "inputs": ("input", True),
    "optional_inputs": ("input", False),
    "outputs": ("output", True),
    "optional_outputs": ("output", False),
}


class Routes:
    """A foreign agent's runtime, taken apart into its settings and each operation's route."""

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
    """All of a manifest that is no one capability's."""
    head: _Plain = wire.to_plain(manifest)
    del head["capabilities"], head["name"]
    return head | {"runtime": routes.settings_in(head["runtime"])}


def outline_of(capability: Capability, route: _Plain) -> Outline:
    slots: dict[Role, dict[str, Slot]] = {"input": {}, "output": {}}
    for key, (role, required) in _LISTS.items():
        for field in getattr(capability, key):
            entry = entry_of(field, capability.mapping)
            path = entry.path or field
            # Two outputs may be read from one path.
            place = f"{path} {field}" if path in slots[role] else path
            slots[role][place] = Slot(field, path, required, entry.type, entry.unit)
    return Outline(id=capability.id, terms=terms_of(capability), slots=slots, route=route)


def terms_of(capability: Capability) -> _Plain:
    plain: _Plain = wire.to_plain(capability)
    return {key: value for key, value in plain.items() if key not in (*_LISTS, "id", "mapping")}


def capability_of(outline: Outline) -> Capability:
    """Raises InvalidManifest."""
    lists = {
        key: [slot.field for slot in outline.slots[role].values() if slot.required == required]
        for key, (role, required) in _LISTS.items()
    }
    plain = {"id": outline.id, **outline.terms, **lists, "mapping": _mapping(outline.slots)}
    return wire.convert(plain, Capability, InvalidManifest)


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
