"""Scripted HTTP agents on loopback."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager

from aiohttp import web


def ok(tool_calls=None, **data):
    usage = {} if tool_calls is None else {"usage": {"tool_calls": tool_calls}}
    return {"status": "ok", "data": data, **usage}


def failure(code="broken", message="It broke.", **flags):
    return {"status": "error", "code": code, "message": message, **flags}


async def never(_):
    await asyncio.Event().wait()


class Endpoint:
    """`answer` is a body, or a function from the posted JSON to one. Bytes are sent as they are."""

    def __init__(self, answer):
        self.answer = answer
        self.url = None
        self.calls = []
        self.requests = []
        #: What publishing returned, where `Party.sell` made this endpoint.
        self.listing = None

    async def handle(self, request):
        body = await request.read()
        self.requests.append((dict(request.headers), body))
        self.calls.append(call := json.loads(body))
        answer = self.answer(call) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(body=answer) if isinstance(answer, bytes) else web.json_response(answer)


@asynccontextmanager
async def endpoint_host():
    """Yields a function that gives a new `Endpoint` an address."""
    endpoints = []

    async def dispatch(request):
        return await endpoints[int(request.match_info["number"])].handle(request)

    def host(answer):
        endpoint = Endpoint(answer)
        endpoint.url = f"http://127.0.0.1:{runner.addresses[0][1]}/{len(endpoints)}"
        endpoints.append(endpoint)
        return endpoint

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/{number}", dispatch)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield host
    finally:
        await runner.cleanup()
