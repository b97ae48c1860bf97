"""Carrying a publisher's edits over to a new draft, and saying what else has changed."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from piecework_adapters.drafting.outlines import Routes, head_of, outline_of
from piecework_schemas import wire
from piecework_schemas.errors import quoted
from piecework_schemas.imports import Baseline, Difference, ImportRequest, Outline
from piecework_schemas.manifests import Manifest

_ABSENT: Any = object()
_Place = tuple[str, ...]


def by_operation(
    edited: Manifest, baseline: Baseline | None, routes: Routes
) -> tuple[dict[str, Outline], list[Outline]]:
    """The capabilities that came of operations, found by id or route; and those added by hand."""
    runtime = wire.to_plain(edited.runtime)
    by_id = {id: name for name, id in baseline.ids.items()} if baseline else {}
    former = {name: each.route for name, each in baseline.operations.items()} if baseline else {}
    by_route = {_spelling(route): name for name, route in (routes.by_operation | former).items()}
    found: dict[str, Outline] = {}
    others = []
    for capability in sorted(edited.capabilities, key=lambda each: each.id not in by_id):
        outline = outline_of(capability, routes.route_in(runtime, capability.id))
        name = by_id.get(capability.id) or by_route.get(_spelling(outline.route))
        if name is None or name in found:
            others.append(outline)
        else:
            found[name] = outline
    return found, others


def merged(base: Any, edited: Any, fresh: Any, clashes: list[_Place], at: _Place = ()) -> Any:
    """`fresh`, but for whatever `edited` changed of `base`. Where both did, `clashes` says so."""
    if edited in (base, fresh):
        return fresh
    if fresh == base:
        return edited
    if not all(isinstance(each, dict) for each in (base, edited, fresh)):
        clashes.append(at)
        return edited
    values = {}
    for key in edited | fresh:
        was, ours, theirs = (each.get(key, _ABSENT) for each in (base, edited, fresh))
        values[key] = merged(was, ours, theirs, clashes, (*at, key))
    return {key: value for key, value in values.items() if value is not _ABSENT}


def merged_outline(
    base: Outline, edited: Outline, fresh: Outline, clashes: list[_Place]
) -> Outline:
    was, ours, theirs = map(msgspec.to_builtins, (base, edited, fresh))
    outline = msgspec.convert(merged(was, ours, theirs, clashes), Outline)
    for role, slots in base.slots.items():
        for place, was_there in slots.items():
            if not (slot := fresh.slots[role].get(place)):
                outline.slots[role].pop(place, None)
            elif role == "input" and slot.required and not was_there.required:
                # No call would succeed without it, even if it was edited out while optional.
                outline.slots[role].setdefault(place, slot)
    return outline


def merged_head(
    edited: Manifest, request: ImportRequest, routes: Routes, fresh: dict[str, Any]
) -> tuple[dict[str, Any], list[_Place]]:
    """An endpoint moves only at the publisher's word, since customers' data goes there."""
    before, baseline = head_of(edited, routes), request.baseline
    base = baseline.head if baseline else fresh
    clashes: list[_Place] = []
    head: dict[str, Any] = merged(base, before, fresh, clashes)
    if fresh["version"] != base.get("version"):
        head["version"] = fresh["version"]
    is_moved = request.url or (baseline and request.source_url not in (None, baseline.source_url))
    urls = [
        each["runtime"].get("url") for each in ((fresh, before) if is_moved else (before, fresh))
    ]
    if url := urls[0] or urls[1]:
        head["runtime"] = head["runtime"] | {"url": url}
    return head, [clash for clash in clashes if clash not in (("version",), ("runtime", "url"))]


def kept(capability: str | None, clashes: list[_Place]) -> list[Difference]:
    """Ids and fields' names clash whenever the listing is renamed, which is not worth telling."""
    return [
        Difference("kept", capability, f"{_named(place)}: your edit, though the source changed")
        for place in clashes
        if place[0] not in ("id", "slots")
    ]


def differences(before: Mapping[str, Outline], after: Mapping[str, Outline]) -> list[Difference]:
    """Of the capabilities, by operation."""
    found = [
        Difference("removed", outline.id, f"the operation {quoted(name)}")
        for name, outline in before.items()
        if name not in after
    ]
    for name, outline in after.items():
        if name in before:
            found += changes(outline.id, *map(msgspec.to_builtins, (before[name], outline)))
        else:
            found.append(Difference("added", outline.id, f"the operation {quoted(name)}"))
    return found


def changes(
    capability: str | None, before: Any, after: Any, at: _Place = ()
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


def _named(place: _Place) -> str:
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
