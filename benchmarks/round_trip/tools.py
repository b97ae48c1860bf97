"""The round trip of MCP tools, function tools, A2A skills and Apify actors, against a mock.

The official SDKs' types check each request, and jsonschema its arguments.
"""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3.types import SendMessageRequest as OlderRequest
from a2a.types import SendMessageRequest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp.types import CallToolRequest
from openai.types.chat import ChatCompletionMessageFunctionToolCall

from benchmarks.round_trip.orders import Listing, MismatchError, Verdict, require_same
from benchmarks.round_trip.values import Json, NoValueError, Values
from piecework_adapters.connectors.documents import parse

KINDS = ("mcp", "a2a", "openai", "apify")
_INPUT_KEYS = ("inputSchema", "input_schema", "parameters")
_SAID = 'Found "é水".'
_DATA = {"rows": [{"id": 1, "note": None}], "more": False}
_FULLNESS = (0.9, 0.0, 0.5)
#: An import keeps these inputs of an actor from customers on purpose.
_WITHHELD_EDITORS = ("javascript", "python", "hidden", "resourcePicker")
#: Apify has rules of its own for these, so the author's example is sent.
_RULED_EDITORS = ("requestListSources", "globs", "pseudoUrls", "keyValue", "proxy", "stringList")


class _Mock:
    """Notes the arguments that arrive, and answers with `data`."""

    def __init__(self, kind: str) -> None:
        self.arrived: list[Any] = []
        self.data: Any = None
        self._answer = getattr(self, f"_{kind}")

    async def handle(self, request: web.BaseRequest) -> web.Response:
        body = await request.json() if request.body_exists else {}
        answer = self._answer(request, body)
        return web.Response(status=202) if answer is None else web.json_response(answer)

    def _mcp(self, _: web.BaseRequest, body: Json) -> Json | None:
        reply = {"jsonrpc": "2.0", "id": body.get("id")}
        if body.get("method") == "initialize":
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
            return reply | {"result": hello | {"serverInfo": {"name": "mock", "version": "1"}}}
        if body.get("method") != "tools/call":
            return reply | {"error": {"code": -32601, "message": "No."}} if "id" in body else None
        self.arrived.append(CallToolRequest.model_validate(body).params.arguments)
        content = [{"type": "text", "text": _SAID}]
        return reply | {"result": {"content": content, "structuredContent": self.data}}

    def _openai(self, _: web.BaseRequest, body: Json) -> Any:
        call = ChatCompletionMessageFunctionToolCall.model_validate(body)
        self.arrived.append(json.loads(call.function.arguments))
        return self.data

    def _a2a(self, _: web.BaseRequest, body: Json) -> Json:
        if body.get("method", "").startswith("message/"):
            older = OlderRequest.model_validate(body | {"method": "message/send"})
            request = conversions.to_core_send_message_request(older)
        else:
            request = ParseDict(body.get("params", body), SendMessageRequest())
        arrived: Json = {}
        for part in map(MessageToDict, request.message.parts):
            arrived |= {"$text": part["text"]} if "text" in part else part["data"]
        self.arrived.append(arrived)
        artifact = {"artifactId": "a", "parts": [{"text": _SAID}, {"data": self.data}]}
        task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}
        result = {"task": task}
        return {"jsonrpc": "2.0", "id": body["id"], "result": result} if "id" in body else result

    def _apify(self, request: web.BaseRequest, body: Json) -> Any:
        if request.path.endswith("/items"):
            return [self.data]
        if request.method == "POST":
            self.arrived.append(body)
        return {"data": {"items": [], "id": "r", "status": "SUCCEEDED", "defaultDatasetId": "d"}}


async def round_trips(
    http: httpx.AsyncClient, file: Path, *, kind: str, seed: int, rounds: int
) -> list[Verdict]:
    content = await asyncio.to_thread(file.read_bytes)
    document, mock = parse(content), _Mock(kind)
    async with RawTestServer(mock.handle) as server:
        source = {"kind": kind, "document": content.decode(), "url": str(server.make_url("/"))}
        source |= {"target": "acme/actor"} if kind == "apify" else {}
        listing = await Listing.imported(http, f"{kind}-{file.stem}", **source)
        verdicts = []
        for name, entry in _operations(kind, document).items():
            try:
                for number in range(rounds):
                    trip = _Trip(kind, document, entry, f"{seed} {name} {number}")
                    await trip.run(listing, name, mock, _FULLNESS[number % len(_FULLNESS)])
                verdicts.append(Verdict(name, None))
            except MismatchError as fault:
                verdicts.append(Verdict(name, str(fault)))
            except NoValueError:
                verdicts.append(Verdict(name, "no valid value was found", was_tried=False))
        return verdicts


def _operations(kind: str, document: Any) -> dict[str, Json]:
    if kind == "apify":
        return {"run": {"inputSchema": _offered(document)}}
    if kind == "a2a":
        return {skill.get("id") or skill["name"]: skill for skill in document["skills"]}
    return {tool["name"]: tool for tool in _tools_in(document)}


def _tools_in(node: Any) -> Iterator[Json]:
    if isinstance(node, list):
        for item in node:
            yield from _tools_in(item)
    elif isinstance(node, dict):
        # A request's `tools` supersede its older `functions`.
        holders = [node[key] for key in ("result", "tools", "functions", "function") if key in node]
        yield from _tools_in(holders[0]) if holders else [node] if "name" in node else []


def _offered(schema: Json) -> Json:
    required, properties = schema.get("required", []), {}
    for name, entry in schema.get("properties", {}).items():
        is_withheld = entry.get("editor") in _WITHHELD_EDITORS or entry.get("isSecret")
        if entry.get("editor") in _RULED_EDITORS:
            empty: Any = [] if entry["type"] == "array" else {}
            properties[name] = {"enum": [entry.get("prefill", empty)]}
        elif name in required or not is_withheld:
            properties[name] = entry
    return {"type": "object", "properties": properties, "required": required}


class _Trip:
    def __init__(self, kind: str, document: Any, entry: Json, seed: str) -> None:
        self._kind, self._document, self._entry, self._seed = kind, document, entry, seed

    async def run(self, listing: Listing, name: str, mock: _Mock, fullness: float) -> None:
        ordered = self._value(_INPUT_KEYS, fullness) or {}
        if self._kind == "a2a":
            ordered["$text"] = _SAID
        typed = self._value(("outputSchema",), fullness)
        mock.data, mock.arrived = _DATA if typed is None else typed, []
        output = await listing.order(name, {(key,): value for key, value in ordered.items()})
        require_same("arrived", [ordered], mock.arrived)
        self._require_whole({str(path[0]): value for path, value in output.items()}, mock.data)

    def _value(self, keys: tuple[str, ...], fullness: float) -> Any:
        schema = next((self._entry[key] for key in keys if self._entry.get(key)), None)
        if isinstance(schema, list):
            properties = {each["name"]: {"type": each["type"]} for each in schema}
            required = [each["name"] for each in schema if each.get("required")]
            schema = {"properties": properties, "required": required}
        if not isinstance(schema, dict):
            return None
        if keys == _INPUT_KEYS and schema.keys().isdisjoint({"$ref", "allOf", "anyOf", "oneOf"}):
            # A tool that names no argument takes none, though JSON Schema would allow any.
            schema = {"additionalProperties": False} | schema
        is_own_root = schema.keys() & {"$defs", "definitions"} or isinstance(self._document, list)
        values = Values(schema if is_own_root else self._document, self._seed, hidden="")
        return values.of({"type": "object"} | schema, fullness=fullness)

    def _require_whole(self, output: Json, data: Any) -> None:
        if self._kind in ("openai", "apify"):
            found = output["result"] if self._kind == "openai" else output["items"][0]
            return require_same("delivered", data, found)
        said, _, written = str(output.get("$text", output.get("$other_text"))).partition("\n")
        require_same("text", _SAID, said)
        found = {key: value for key, value in output.items() if not key.startswith("$")}
        found |= output.get("$other_data") or json.loads(written or "{}")
        # An output that is null is delivered as absent.
        return require_same("delivered", data, {k: None for k in data if data[k] is None} | found)
