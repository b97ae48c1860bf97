"""The agent whose behaviour the kits expect, and a proxy that gives the kits an API key.

For the A2A kit the proxy also names the skill, passes on the `messageId` by which the kit chooses a
behaviour, and makes that id unique. `expected.toml` has the reason for each check that fails.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from io import BytesIO
from typing import Any
from uuid import uuid4

import aiohttp
from aiohttp import web

from piecework_schemas import limits

Json = dict[str, Any]

A2A_PATH = "/a2a/kit/a2a"
_TEXT, _FILE = {"type": "string"}, {"type": "string", "format": "file"}
#: The files that a tool gives, or a message whose id has this in it.
_FILES = {
    "test_image_content": ["image/png"],
    "test_audio_content": ["audio/wav"],
    "test_embedded_resource": ["text/plain"],
    "test_multiple_content_types": ["image/png", "application/json"],
    "artifact-file": ["text/plain"],
}
_FAILING = ("test_error_handling", "failing_job", "protocol_error_job", "reject-task")
_ASKING = ("confirm_delete", "multi_input", "input-required")
_OTHER_TOOLS = (
    *("test_simple_text", "test_tool_with_progress", "greet", "slow_compute"),
    *("test_streaming_elicitation", "test_logging_tool"),
)
_ARGUMENTS = {"name": _TEXT, "label": _TEXT, "filename": _TEXT, "seconds": {"type": "number"}}
_OUTPUTS = {"said": _TEXT, "made": {"type": "array", "items": _FILE}}
_SCRIPT, _DATA = {"script": _TEXT}, {"key": _TEXT, "count": {"type": "integer"}}
_HOP_BY_HOP = ("content-length", "transfer-encoding", "connection")


def manifests(url: str) -> list[Json]:
    tools = [name for name in (*_FILES, *_FAILING, *_ASKING, *_OTHER_TOOLS) if "-" not in name]
    text = _capability("kit.text", _SCRIPT, {"reply": _TEXT, "made": _OUTPUTS["made"]})
    skills = [text, _capability("kit.data", _SCRIPT, _DATA)]
    capabilities = {"mcp": [_capability(id, _ARGUMENTS, _OUTPUTS) for id in tools], "a2a": skills}
    about = {"version": "1.0.0", "description": "Behaves as a conformance kit expects."}
    return [
        about | {"name": name, "runtime": {"kind": "http", "url": url}, "capabilities": offered}
        for name, offered in capabilities.items()
    ]


def _capability(id: str, inputs: Json, outputs: Json) -> Json:
    first, *others = outputs
    return {
        "id": id,
        "description": "Behaves as a conformance kit expects.",
        "inputs": [],
        "optional_inputs": list(inputs),
        "outputs": [first],
        "optional_outputs": others,
        "timeout_seconds": 120,
        "price": {"base": "0.001"},
    }


def fields() -> list[Json]:
    """The kits choose the tools' ids, and such ids may have only the dictionary's fields."""
    schemas = _ARGUMENTS | _OUTPUTS | _SCRIPT | _DATA
    return [{"name": name, "description": "A value.", "schema": it} for name, it in schemas.items()]


class Fixtures:
    """Serves the agent at /agent, and passes any other request on to the marketplace."""

    def __init__(self, http: aiohttp.ClientSession, market_url: str, key: str) -> None:
        self._http = http
        self._market_url = market_url
        self._key = key

    async def agent(self, request: web.Request) -> web.StreamResponse:
        call = await request.json()
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        with suppress(ConnectionError):
            async for line in self._lines(call):
                await response.write(json.dumps(line).encode() + b"\n")
        return response

    async def _lines(self, call: Json) -> AsyncIterator[Json]:
        script, replies = call["input"].get("script", call["capability"]), call.get("replies", [])
        if "progress" in script:
            for step in range(3):
                yield {"status": "progress", "message": f"Step {step}"}
                await asyncio.sleep(0.3)
        is_slow = "resubscribe" in script or script.endswith("_job")
        await asyncio.sleep(call["input"].get("seconds", 4 if is_slow else 0))
        if any(name in script for name in _FAILING):
            yield {"status": "error", "code": "on_purpose", "message": "It fails on purpose."}
        elif any(name in script for name in _ASKING) and not _is_answered(script, replies):
            yield {"status": "input_required", "question": "Go on?"}
        else:
            yield {"status": "ok", "data": await self._output(script, call)}

    async def _output(self, script: str, call: Json) -> Json:
        if call["capability"] == "kit.data":
            return {"key": "value", "count": 42}
        is_a2a = call["capability"] == "kit.text"
        output: Json = {"reply": "Generated text content"} if is_a2a else {"said": "Hello, World!"}
        kinds = next((kinds for name, kinds in _FILES.items() if name in script), [])
        content = b" " * (limits.INLINE_FILE_BYTES + 1) if "file-url" in script else b"{}"
        made = [await self._store(content, media_type, call) for media_type in kinds]
        return output | {"made": made} if made else output

    async def _store(self, content: bytes, media_type: str, call: Json) -> str:
        headers = {"Authorization": f"Bearer {call['grant']}", "Content-Type": media_type}
        url = f"{self._market_url}/v1/files?name=output.txt"
        async with self._http.post(url, data=BytesIO(content), headers=headers) as stored:
            return str((await stored.json())["id"])

    async def proxy(self, request: web.Request) -> web.StreamResponse:
        body, path = await request.read(), request.path_qs
        if not path.startswith("/mcp"):
            body, path = _scripted(body), A2A_PATH + path.removeprefix(A2A_PATH).rstrip("/")
        headers = [*_end_to_end(request.headers), ("Authorization", f"Bearer {self._key}")]
        url = self._market_url + path
        async with self._http.request(request.method, url, data=body, headers=headers) as answer:
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            with suppress(ConnectionError):
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await response.write(piece)
        return response


def _is_answered(script: str, replies: list[Json]) -> bool:
    """The A2A kit goes on with a task several times, until one of its messages completes it."""
    if "input-required" in script:
        return any("complete-task" in reply.get("message", "") for reply in replies)
    return bool(replies)


def _scripted(body: bytes) -> bytes:
    """The A2A kit chooses a behaviour by a message's id, which it reuses, and names no skill."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        message = (request := json.loads(body))["params"]["message"]
        script, parts = message["messageId"], message["parts"]
        if parts and message.get("taskId"):
            parts.append({"kind": "text", "text": script})
        elif parts:
            parts[:] = [part for part in parts if "text" not in part]
            parts.append({"kind": "data", "data": {"script": script}})
            message["metadata"] = {"skill": "kit.data" if "artifact-data" in script else "kit.text"}
        message["messageId"] = script and uuid4().hex
        return json.dumps(request).encode()
    return body


def _end_to_end(headers: Any) -> list[tuple[str, str]]:
    return [(name, text) for name, text in headers.items() if name.lower() not in _HOP_BY_HOP]


@asynccontextmanager
async def serving(port: int, market_url: str, key: str) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(skip_auto_headers=("Content-Type", "Accept")) as http:
        fixtures, app = Fixtures(http, market_url, key), web.Application()
        app.router.add_post("/agent", fixtures.agent)
        app.router.add_route("*", "/{path:.*}", fixtures.proxy)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield
        finally:
            await runner.cleanup()
