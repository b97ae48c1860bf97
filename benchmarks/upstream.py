"""One bare ASGI server that speaks as each kind of agent. Each adds a full stop to a text.

It does next to nothing, so that the marketplace, and not an agent's framework, is what is timed.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import msgspec

from benchmarks import echo, rig
from piecework import Client
from piecework_schemas import wire
from piecework_schemas.manifests import Manifest

Json = dict[str, Any]

KINDS = ("http", "openapi", "openai", "mcp", "a2a", "apify")
#: The marketplace must be told that it may call an agent on loopback.
SETTINGS = {"PIECEWORK_ALLOW_PRIVATE_ENDPOINTS": "1"}
_TEXT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
_TOOLS = [{"name": "extend", "inputSchema": _TEXT_SCHEMA, "outputSchema": _TEXT_SCHEMA}]
_run_numbers = count()
_datasets: dict[str, list[Json]] = {}


def _extended(input: Json) -> Json:
    return {"text": input["text"] + "."}


def _chat(request: Json) -> Json:
    content = wire.encode(_extended({"text": request["messages"][-1]["content"]})).decode()
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


def _mcp(request: Json) -> Json | None:
    """Like most servers, it knows only the revisions that begin with a handshake."""
    if "id" not in request:
        return None
    answer: Json = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            server = {
                "serverInfo": {"name": "bench", "version": "1"},
                "capabilities": {"tools": {}},
            }
            return answer | {"result": server | {"protocolVersion": "2025-11-25"}}
        case "tools/list":
            return answer | {"result": {"tools": _TOOLS}}
        case "tools/call":
            data = _extended(request["params"]["arguments"])
            return answer | {"result": {"content": [], "structuredContent": data}}
    return answer | {"error": {"code": -32601, "message": "Method not found"}}


def _a2a(request: Json) -> Json:
    parts = [_extended(part) for part in request["params"]["message"]["parts"]]
    message = {"messageId": "answer", "role": "ROLE_AGENT", "parts": parts}
    return {"jsonrpc": "2.0", "id": request["id"], "result": {"message": message}}


def _run_actor(input: Json) -> Json:
    run = str(next(_run_numbers))
    _datasets[f"/datasets/{run}/items"] = [_extended(input)]
    return {"data": {"id": run, "status": "SUCCEEDED", "defaultDatasetId": run}}


_POSTS: dict[str, Callable[[Json], object]] = {
    "/http": lambda assignment: {"status": "ok", "data": _extended(assignment["input"])},
    "/openapi": _extended,
    "/chat/completions": _chat,
    "/mcp": _mcp,
    "/a2a": _a2a,
    "/actors/bench~extend/runs": _run_actor,
}


async def _app(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        return
    pieces = [await receive()]
    while pieces[-1].get("more_body"):
        pieces.append(await receive())
    if scope["method"] == "POST":
        request = msgspec.json.decode(b"".join(piece["body"] for piece in pieces))
        answer = _POSTS[scope["path"]](request)
        status = 200 if answer else 202
    else:
        answer = _datasets.pop(scope["path"], None)
        status = 200 if answer else 405
    body = wire.encode(answer) if answer else b""
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _listing(kind: str, url: str) -> tuple[Json, Json]:
    """A kind's runtime, and what its capability needs beyond the usual."""
    id = capability_of(kind)
    items = {"description": "Texts.", "schema": {"type": "array", "items": _TEXT_SCHEMA}}
    listings: dict[str, tuple[Json, Json]] = {
        "http": ({"url": f"{url}/http"}, {}),
        "openapi": (
            {"url": url, "routes": {id: {"method": "POST", "path": "/openapi"}}},
            {"mapping": {"text": "body.text"}},
        ),
        "openai": (
            {"url": url, "model": "m", "routes": {id: {"outputs": _TEXT_SCHEMA["properties"]}}},
            {},
        ),
        "mcp": ({"url": f"{url}/mcp", "tools": {id: "extend"}}, {}),
        "a2a": ({"url": f"{url}/a2a"}, {"mapping": {"text": "$text"}}),
        "apify": (
            {"url": url, "routes": {id: {"actor": "bench/extend"}}},
            {"outputs": ["items"], "fields": [{"name": "items"} | items]},
        ),
    }
    return listings[kind]


def capability_of(kind: str) -> str:
    """Each kind has a capability of its own, so that none is another's rival."""
    return f"upstream.{kind}"


def publish(market: rig.Rig, port: int) -> None:
    """One listing of each kind."""
    with Client(market.url, market.operator.create_account("upstream").api_key) as seller:
        for kind in KINDS:
            seller.publish(_manifest(kind, f"http://127.0.0.1:{port}"))


def _manifest(kind: str, url: str) -> Manifest:
    runtime, own = _listing(kind, url)
    described = {"description": "Adds a full stop to a text."}
    capability = {"id": capability_of(kind), "inputs": ["text"], "outputs": ["text"]}
    manifest = {
        "name": kind,
        "version": "1.0.0",
        "runtime": {"kind": kind} | runtime,
        "capabilities": [capability | described | {"price": {"base": "0.001"}} | own],
    }
    return wire.convert(manifest | described, Manifest)


@contextmanager
def serving() -> Iterator[int]:
    """Its port."""
    port = rig.free_port()
    with rig.running([sys.executable, "-m", __name__, str(port)]) as server:
        rig.wait_until(lambda: rig.answers(f"http://127.0.0.1:{port}/"), server)
        yield port


if __name__ == "__main__":
    echo.serve(_app, int(sys.argv[1]))
