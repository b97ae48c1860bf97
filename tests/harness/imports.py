"""Descriptions of foreign agents, and a web API on loopback that answers as one says."""

import json
from contextlib import asynccontextmanager

from aiohttp import web

SECRET_KEY = "a-secret-key-that-is-for-tests-only"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def described(description, schema=TEXT):
    return schema | {"description": description}


def record(fields, optional=()):
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required}


def tool(name, inputs, outputs=None, optional=(), **keys):
    gives = {"outputSchema": record(outputs, optional)} if outputs else {}
    return {"name": name, "inputSchema": record(inputs, optional), **gives, **keys}


def api(*operations, title="Books", url="https://books.example"):
    """Each operation is a name, its query parameters and its answer's fields."""
    paths = {f"/{name}": {"get": _operation(name, *rest)} for name, *rest in operations}
    info = {"title": title, "version": "1.0.0"}
    return {"openapi": "3.1.0", "info": info, "servers": [{"url": url}], "paths": paths}


def _operation(name, inputs, outputs):
    parameters = [
        {"name": key, "in": "query", "required": True, "schema": schema}
        for key, schema in inputs.items()
    ]
    answer = {"description": "Done.", "content": {"application/json": {"schema": record(outputs)}}}
    return {"operationId": name, "parameters": parameters, "responses": {"200": answer}}


class Upstream:
    """Serves `document` at /openapi.json, and `answer` at every other path."""

    def __init__(self, answer):
        self.answer, self.document, self.url, self.requests = answer, None, None, []

    @property
    def last_key(self):
        return self.requests[-1].headers.get("Authorization")

    async def handle(self, request):
        if request.path == "/openapi.json":
            return web.json_response(self.document)
        self.requests.append(request)
        return web.json_response(self.answer)


@asynccontextmanager
async def upstream(**answer):
    served, app = Upstream(answer), web.Application()
    app.router.add_get("/{path:.*}", served.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    served.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield served
    finally:
        await runner.cleanup()


async def ask_import(party, document=None, kind="openapi", **request):
    source = {} if document is None else {"document": json.dumps(document)}
    return await party.post("/v1/imports", {"kind": kind, **source, **request})


async def imported(party, document=None, **request):
    response = await ask_import(party, document, **request)
    assert response.is_success, response.text
    return response.json()
