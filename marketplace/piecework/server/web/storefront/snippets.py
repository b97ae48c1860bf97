"""Code snippets that call a listing or a workflow, with a sample input.

A seller's text reaches a snippet only as a quoted value, so it cannot inject commands.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from math import ceil, floor
from pprint import pformat
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from piecework.rules.examples import named_example
from piecework.rules.file_fields import ids_at
from piecework.server.catalog.versions import Version
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework.server.web.buying.chats import MESSAGE_FIELD
from piecework.server.web.storefront.schema_summaries import inline_refs
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput
from piecework_schemas.manifests import Capability

#: A placeholder for the id of a file that the reader must upload.
FILE_ID = "FILE_ID"

_EXAMPLE_BYTES = 8_000
_DEPTH = 4
_GUESSES = 20
_MOST_REPEATS = 200
_SENTENCE = "Water mills ground grain. A few still turn."
_ADDRESS = "https://example.com/mills"
_BY_FORMAT = {
    "file": FILE_ID,
    "email": "ada@example.com",
    "uri": _ADDRESS,
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
#: By the last word of a field's name.
_BY_NAME = {
    "html": f"<title>Mills</title><p>{_SENTENCE}</p>",
    "url": _ADDRESS,
    "urls": _ADDRESS,
    "name": "Acme",
    "title": "Water mills",
    "message": "Hello! What can you do for me?",
}
#: Between them, these fit the commonest patterns.
_SHORT_TEXTS = ("example", "USD", "en", _ADDRESS, "12345", "A")
_CONVERSATION = "my-first-chat"
_SPARE_SECONDS = 20
_WIDTH = 72
_KEY = '-H "Authorization: Bearer $PIECEWORK_API_KEY"'


def sample_input(capability: Capability, dictionary: Dictionary) -> dict[str, Any]:
    """The seller's own example, or guesses that fit the fields. None where no guess fits.

    The capability must use its fields' own names, and not aliases.
    """
    if (input := sellers_input(capability, dictionary)) is not None:
        return input
    fields = dictionary.for_capability(capability)
    return {name: _sample(fields[name]) for name in capability.inputs}


def sellers_input(capability: Capability, dictionary: Dictionary) -> dict[str, Any] | None:
    """The first example that is short enough to paste. Only its seller could use its files."""
    fields = dictionary.for_capability(capability)
    for example in capability.examples:
        if len(wire.encode(example.input)) <= _EXAMPLE_BYTES:
            with suppress(InvalidInput):
                input = named_example(example, capability, dictionary).input
                return {name: _without_files(fields[name], input[name]) for name in input}
    return None


def _without_files(entry: FieldEntry, value: Any) -> Any:
    text = json.dumps(value)
    for id in (id for place in entry.file_places for id in ids_at(place, value)):
        text = text.replace(json.dumps(id), json.dumps(FILE_ID))
    return json.loads(text)


def _sample(entry: FieldEntry) -> Any:
    guesses = _guesses(inline_refs(entry.field.schema), entry.name, _DEPTH)
    return next(filter(entry.schema.accepts, islice(guesses, _GUESSES)), None)


def _guesses(schema: object, name: str, depth: int) -> Iterator[Any]:
    """The likeliest first."""
    if not isinstance(schema, dict) or not depth:
        return
    if isinstance(examples := schema.get("examples"), list):
        yield from examples
    yield from (schema[key] for key in ("const", "default") if key in schema)
    yield from schema.get("enum", ())
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _guesses(choice, name, depth - 1)
    types = schema.get("type", "string")
    for kind in types if isinstance(types, list) else [types]:
        yield from _of_type(kind, schema, name, depth - 1)


def _of_type(kind: str, schema: dict[str, Any], name: str, depth: int) -> Iterator[Any]:
    if kind == "string":
        yield from _texts(schema, name)
    elif kind in ("integer", "number"):
        yield from _numbers(schema)
    elif kind == "boolean":
        yield True
    elif kind == "array":
        count = int(min(max(1, schema.get("minItems", 1)), _DEPTH))
        yield from ([item] * count for item in _guesses(schema.get("items", {}), name, depth))
    elif kind == "object":
        parts, keys = schema.get("properties", {}), schema.get("required", ())
        yield {key: next(_guesses(parts.get(key, {}), key, depth), None) for key in keys}


def _texts(schema: dict[str, Any], name: str) -> Iterator[str]:
    known = _BY_FORMAT.get(schema.get("format", "")) or _BY_NAME.get(name.rpartition("_")[2])
    yield known or _SENTENCE
    yield from _SHORT_TEXTS
    yield "a" * int(min(schema.get("minLength", 1), _MOST_REPEATS))


def _numbers(schema: dict[str, Any]) -> Iterator[float]:
    least = schema.get("minimum", schema.get("exclusiveMinimum", 0))
    most = schema.get("maximum", schema.get("exclusiveMaximum", least + 6))
    yield from (3,) if least < 3 < most else ()
    yield from (floor(least) + 1, least, most, least / 2 + most / 2, schema.get("multipleOf", 1))


class Snippets(Struct, frozen=True, kw_only=True):
    curl: str
    python: str
    mcp: str
    #: For an MCP client's settings.
    mcp_settings: str
    #: The command that gives a file an id, where the input needs one.
    upload: str | None = None
    #: The fields whose values the reader has to write.
    blanks: list[str] = []
    #: Whether the values only fit their fields, and may mean nothing to the agent.
    is_guessed: bool = False
    #: The capability that this one undoes, whose result has the values of the blanks.
    undoes: Capability | None = None


def snippets_for(version: Version, offer: Offer, dictionary: Dictionary, origin: str) -> Snippets:
    capability, siblings = offer.capability, (each.capability for each in version.offers.values())
    undoes = next((each for each in siblings if each.undo == capability.id), None)
    given = (
        _undo_input(capability, undoes, dictionary)
        if undoes
        else sellers_input(capability, dictionary)
    )
    input = sample_input(capability, dictionary) if given is None else given
    request = {"capability": capability.id, "agent": offer.listing, "input": input}
    request |= {"facts": list(capability.requires)} if capability.requires else {}
    request |= {"conversation": _CONVERSATION} if MESSAGE_FIELD in capability.inputs else {}
    name = offer.listing.partition("/")[2]
    return replace(
        _snippets(request, origin, capability.timeout_seconds, name, f"?agent={offer.listing}"),
        upload=_upload(origin) if FILE_ID in json.dumps(input) else None,
        blanks=[name for name, value in input.items() if value is None],
        is_guessed=given is None and bool(input),
        undoes=undoes,
    )


def workflow_snippets(request: dict[str, Any], origin: str) -> Snippets:
    return _snippets(request, origin, limits.WAIT_SECONDS, "piecework", "")


def _undo_input(undo: Capability, done: Capability, dictionary: Dictionary) -> dict[str, Any]:
    """What the other capability's snippet sends, and a blank for each value that it gives."""
    sent = sample_input(done, dictionary)
    known = (name for name in undo.all_inputs if name in sent or name in done.outputs)
    return {name: None if name in done.outputs else sent[name] for name in known}


def _snippets(
    request: dict[str, Any], origin: str, seconds: float, mcp_name: str, mcp_query: str
) -> Snippets:
    mcp_url = f"{origin}/mcp{mcp_query}"
    return Snippets(
        curl=_curl(request, origin, min(ceil(seconds) + _SPARE_SECONDS, limits.WAIT_SECONDS)),
        python=_python(request, origin),
        mcp=_mcp(request, mcp_url),
        mcp_settings=_mcp_settings(mcp_name, mcp_url),
    )


def _curl(request: dict[str, Any], origin: str, wait_seconds: int) -> str:
    return _command(
        f"curl {shlex.quote(f'{origin}/v1/tasks')}",
        _KEY,
        f'-H "Prefer: wait={wait_seconds}"',
        f"--json {shlex.quote(_json(request))}",
    )


def _upload(origin: str) -> str:
    address = shlex.quote(f"{origin}/v1/files?name=scan.pdf")
    return _command(
        f"curl {address}", _KEY, '-H "Content-Type: application/pdf" --data-binary @scan.pdf'
    )


def _python(request: dict[str, Any], origin: str) -> str:
    method, what = ("workflow", "workflow") if "workflow" in request else ("call", "capability")
    options = (f"{key}={_literal(request[key])}" for key in request if key not in (what, "input"))
    arguments = "".join(
        f"        {each},\n" for each in (_literal(request[what]), "fields", *options)
    )
    return f"""\
from piecework import Client

fields = {_literal(request["input"])}

with Client({_literal(origin)}) as client:
    task = client.{method}(
{arguments}    )
print(task.status, task.output, task.charge.total)"""


def _mcp(request: dict[str, Any], mcp_url: str) -> str:
    """A capability's own tool takes only its input, so any other order uses the general tool."""
    tool, arguments = "Piecework_run", request
    if request.keys() == {"capability", "agent", "input"}:
        tool, arguments = request["capability"].replace(".", "_"), request["input"]
    return f"""\
import asyncio, os
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

url = {_literal(mcp_url)}
headers = {{"Authorization": "Bearer " + os.environ["PIECEWORK_API_KEY"]}}
arguments = {_literal(arguments)}

async def main():
    async with httpx2.AsyncClient(headers=headers, timeout=330) as http:
        async with Client(streamable_http_client(url, http_client=http)) as client:
            result = await client.call_tool({_literal(tool)}, arguments)
    print(result.structured_content)

asyncio.run(main())"""


def _mcp_settings(name: str, mcp_url: str) -> str:
    server = {"type": "http", "url": mcp_url, "headers": {"Authorization": "Bearer YOUR_API_KEY"}}
    return _json({"mcpServers": {name: server}})


def _command(*lines: str) -> str:
    return " \\\n  ".join(lines)


def _json(value: object) -> str:
    """Invisible characters are escaped, so that what is pasted is what was read."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    return pformat(value, width=_WIDTH, sort_dicts=False).replace("\n", "\n" + " " * 9)
