"""Agents on the official A2A and MCP servers, on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

import mcp_types
import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value
from mcp.server import Server
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from piecework.server.main import listen, url_of
from tests.harness.waiting import eventually

SECRET_KEY = "a-key-for-credentials-in-tests-only"


class Site:
    """An ASGI application, and the headers and bodies that it was sent."""

    def __init__(self, app):
        self.url = None
        self.headers = []
        self.bodies = []
        self._app = app

    @property
    def methods(self):
        return [json.loads(body).get("method") for body in self.bodies if body.endswith(b"}")]

    async def __call__(self, scope, receive, send):
        async def noting():
            if (message := await receive()).get("body"):
                self.bodies.append(message["body"])
            return message

        if scope["type"] == "http":
            self.headers.append({key.decode(): value.decode() for key, value in scope["headers"]})
        await self._app(scope, noting, send)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self):
        yield


@asynccontextmanager
async def hosted(app):
    site = Site(app)
    server = _Server(uvicorn.Config(site, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", 0) as listener:
        site.url = url_of(listener)
        serving = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield site
        finally:
            server.should_exit = True
            await serving


def data_part(**fields):
    return Part(data=ParseDict(fields, Value()))


def said(task, text):
    return task.new_agent_message([Part(text=text)])


class _Executor(AgentExecutor):
    def __init__(self, work):
        self.cancelled = []
        self._work = work

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self._work(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def a2a_agent(work, card=None, card_path="/.well-known/agent-card.json", more_routes=()):
    """`work(context, task)` gets the request's context and the task's updater."""
    executor = _Executor(work)
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), AgentCard())
    routes = [
        Route(card_path, lambda _: JSONResponse(card)),
        *more_routes,
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
        *create_rest_routes(handler, enable_v0_3_compat=True),
    ]
    async with hosted(Starlette(routes=routes)) as site:
        site.cancelled = executor.cancelled
        try:
            yield site
        finally:
            await handler.aclose()


def tool(name, **keys):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    return {"name": name, "description": "A tool for a test.", "inputSchema": schema, **keys}


@asynccontextmanager
async def mcp_server(answer, tools=()):
    """`answer(name, arguments)` gives a result as JSON. The endpoint is at /mcp."""

    async def list_tools(_, params):
        return mcp_types.ListToolsResult.model_validate({"tools": list(tools)})

    async def call_tool(_, params):
        result = await answer(params.name, params.arguments)
        return mcp_types.CallToolResult.model_validate({"content": [], **result})

    server = Server("tools", version="1.0.0", on_list_tools=list_tools, on_call_tool=call_tool)
    async with hosted(server.streamable_http_app()) as site:
        site.url += "/mcp"
        yield site


async def imported(
    seller, kind, source_url=None, credential=None, document=None, target=None, **choices
):
    """Imports an agent, and gives the draft."""
    request = {"kind": kind, "source_url": source_url, "credential": credential}
    request |= {"document": document and json.dumps(document), "target": target}
    choices = {"price": "0.10", "visibility": "public"} | choices
    return await seller.send("/v1/imports", request | {"choices": choices})


def ids_of(draft):
    """By operation, its capability's id."""
    return {match["operation"]: match["capability"] for match in draft["matches"]}
