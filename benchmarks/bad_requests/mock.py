"""The one address that the marketplace is given: an agent, a webhook and a description at once."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from unittest.mock import patch

from aiohttp import web

from piecework_adapters.net.outbound import AddressRefused, Outbound, Stream

#: An agent that is given this text asks a question.
ASK = "ask"
_ADDRESS = re.compile(r"\w+://[^\s\"']*")
_NO_ADDRESS = "no address"


@asynccontextmanager
async def mock_address() -> AsyncIterator[str]:
    app = web.Application(client_max_size=2**24)
    app.router.add_route("*", "/{path:.*}", _answer)
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def _answer(request: web.Request) -> web.Response:
    if request.method == "GET":
        return web.json_response(web_api(str(request.url.origin())))
    body = await request.read()
    if f'"{ASK}"'.encode() in body and b'"message"' not in body:
        return web.json_response({"status": "input_required", "question": "Which?"})
    return web.json_response({"status": "ok", "data": {"word_count": 3}})


def web_api(address: str) -> dict[str, Any]:
    counts = {"type": "object", "properties": {"word_count": {"type": "integer"}}}
    answer = {"description": "Counts.", "content": {"application/json": {"schema": counts}}}
    text = {"name": "text", "in": "query", "required": True, "schema": {"type": "string"}}
    count = {"operationId": "count", "parameters": [text], "responses": {"200": answer}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "Imported", "version": "1.0.0"},
        "servers": [{"url": address}],
        "paths": {"/count": {"get": count}},
    }


def confined(value: Any, mock: str, key: str = "") -> Any:
    """The same, but every address in it is the mock's, and what stands for one is none."""
    if isinstance(value, dict):
        return {name: confined(each, mock, str(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [confined(each, mock, key) for each in value]
    if not isinstance(value, str):
        return value
    if key.endswith("url") and value:
        return mock if _ADDRESS.match(value) else _NO_ADDRESS
    return _ADDRESS.sub(mock, value) if "://" in value else value


@contextmanager
def fenced(mock: str) -> Iterator[list[str]]:
    """Should `confined` miss an address, it is noted here and is neither looked up nor dialled."""
    strays: list[str] = []
    unfenced = Outbound.open

    async def open_at_mock(outbound: Outbound, method: str, url: Any, **options: Any) -> Stream:
        if not f"{url}/".startswith(mock):
            strays.append(str(url))
            raise AddressRefused("Only the mock may be dialled.")
        return await unfenced(outbound, method, url, **options)

    with patch.object(Outbound, "open", open_at_mock):
        yield strays
