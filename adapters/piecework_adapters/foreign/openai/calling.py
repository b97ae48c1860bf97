"""Calls a chat endpoint, or an endpoint that runs function calls."""

from http import HTTPStatus
from typing import Any

from piecework_adapters.foreign.agents import Origin
from piecework_adapters.foreign.calls import Access, Call
from piecework_adapters.foreign.downloads import bearer, document_in, download
from piecework_adapters.foreign.openai import chat, functions
from piecework_adapters.foreign.openai.addresses import api_of
from piecework_schemas.messages import Result
from piecework_schemas.runtimes.openai import OpenAiRuntime

_SAVED_FILES = (".json", ".yaml", ".yml")


async def describe(access: Access, origin: Origin) -> Any:
    """An endpoint's list of models, or a saved file. The key goes only to an endpoint."""
    source = origin.source_url or ""
    if source.partition("?")[0].lower().endswith(_SAVED_FILES):
        return document_in(await download(access, source, {}))
    root, mark, query = api_of(source).partition("?")
    response = await download(access, f"{root}/models{mark}{query}", bearer(access))
    if origin.target and response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return {"data": []}
    return document_in(response)


async def call(runtime: OpenAiRuntime, call: Call) -> Result:
    route = runtime.routes[call.assignment.capability]
    if runtime.model is None:
        return await functions.run(runtime.url or "", route.function or "", call)
    return await chat.ask(runtime, route, call)
