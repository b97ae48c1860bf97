"""What must hold of any mapping and any route's templates, whatever values pass through them."""

import asyncio
from datetime import UTC, datetime
from typing import Any, cast
from urllib.parse import unquote

from benchmarks.bad_files.damage import TEXTS, Damage
from benchmarks.bad_files.promises import fields_of, require
from piecework_adapters.connectors.calls import NO_FILES, Access, Call
from piecework_adapters.connectors.openapi.bodies import body_of
from piecework_adapters.connectors.openapi.requests import Request
from piecework_adapters.net.outbound import Outbound
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, InvalidRequest
from piecework_schemas.fields import FieldProposal
from piecework_schemas.imports import Draft
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import Mapping, MappingError
from piecework_schemas.messages import Assignment
from piecework_schemas.runtimes import HttpRoute, OpenApiRuntime

_FIELDS = {
    name: FieldProposal(name, name, {"type": kind}, unit)
    for name, kind, unit in (
        ("weight", "number", "kg"),
        ("wait", "integer", "s"),
        ("heat", "string", "celsius"),
        ("gift", "boolean", None),
        ("sizes", "array", None),
    )
}
_STEPS = (".a", ".a", ".b", ".c d", "[0]", "[1]", "[199]", '["a.b"]')
_UNITS = ("g", "lb", "ns", "h", "fahrenheit", "percent", "stone")
_TYPES = ("string", "number", "integer", "boolean")
_BASE_URL = "https://api.example/v1"


def try_mapping(damage: Damage) -> bool:
    names = damage.random.sample(sorted(_FIELDS), damage.random.randint(1, 3))
    entries = {name: _entry(damage) for name in names}
    plain = {"id": "a", "description": "A.", "inputs": names, "outputs": names, "mapping": entries}
    try:
        capability = wire.convert(plain | {"price": {"base": 0}}, Capability)
        mapping = Mapping(capability, _FIELDS.__getitem__)
    except (InvalidRequest, ValueError):
        return False
    given = {name: damage.odd_value() for name in names}
    try:
        sent = wire.to_plain(mapping.to_agent(given))
        back = mapping.from_agent(sent)
        answered = mapping.from_agent(damage.value(sent))
    except MappingError:
        return False
    require(wire.to_plain(answered) == answered, "what is mapped is JSON")
    for name in (name for name in names if entries[name].keys() == {"path"}):
        require(back.get(name) == given[name], "a value is found where it was put")
    return True


def try_templates(drafted: Draft, damage: Damage) -> None:
    """Builds each operation's request, and sends none."""
    if not (drafted.manifest and isinstance(runtime := drafted.manifest.runtime, OpenApiRuntime)):
        return
    for capability in drafted.manifest.capabilities:
        fields = fields_of(capability)
        given = {name: damage.odd_value() for name in capability.all_inputs}
        try:
            sent = Mapping(capability, fields.__getitem__).to_agent(given)
            _require_contained(runtime, runtime.routes[capability.id], sent)
        except (InvalidInput, MappingError):
            continue


def _entry(damage: Damage) -> dict[str, str]:
    random = damage.random
    steps = random.choices((*_STEPS * 40, *TEXTS), k=random.choice((0, 1, 2, 3, 31)))
    entry = {"path": random.choice("abc") + "".join(steps)}
    converted = {"unit": random.choice(_UNITS), "type": random.choice(_TYPES)}
    return entry | {key: value for key, value in converted.items() if random.random() < 0.3}


def _require_contained(runtime: OpenApiRuntime, route: HttpRoute, input: dict[str, Any]) -> None:
    request = Request(route, runtime.auth, _call(input))
    url, headers = request.url(_BASE_URL), request.headers()
    require(str(url).startswith(f"{_BASE_URL}/") and not url.fragment, "a call stays at its API")
    require(str(url).isascii() and str(url).isprintable(), "an address is escaped")
    if ".." not in unquote(route.path):
        require(".." not in url.path.split("/"), "no value climbs out of its path")
    require(not {*"\r\n\0"} & {*"".join((*headers, *headers.values()))}, "a header is one line")
    asyncio.run(body_of(input, route, NO_FILES))


def _call(input: dict[str, Any]) -> Call:
    assignment = Assignment(
        capability="a",
        input=input,
        task_id="task_1",
        step_id="step_1",
        attempt_id="attempt_1",
        deadline=datetime.max.replace(tzinfo=UTC),
        timeout_seconds=1,
        max_tool_calls=1,
    )
    return Call(Access(outbound=cast(Outbound, None), credential="key"), assignment)
