"""Calls a chat endpoint, or an endpoint that runs function calls."""

from http import HTTPStatus
from typing import Any

from piecework_adapters.foreign.agents import Origin
from piecework_adapters.foreign.calls import Access, Call
from piecework_adapters.foreign.downloads import document_in, download
from piecework_adapters.foreign.locations import is_saved_file
from piecework_adapters.foreign.openai import chat, functions
from piecework_adapters.foreign.openai.addresses import api_of
from piecework_schemas.messages import Result
from piecework_schemas.runtimes.openai import OpenAiRuntime


async def describe(access: Access, origin: Origin) -> Any:
    """An endpoint's list of models, or a saved file. The key goes only to an endpoint."""
    source = origin.source_url or ""
    if is_saved_file(source):
        return await document_in(await download(access, source, {}))
    root, mark, query = api_of(source).partition("?")
    response = await download(access, f"{root}/models{mark}{query}", access.keyed_headers())
    if origin.target and response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return {"data": []}
    return await document_in(response)


async def call(runtime: OpenAiRuntime, call: Call) -> Result:
    route = runtime.routes[call.assignment.capability]
    if runtime.model is None:
        return await functions.run(runtime.url or "", route.function or "", call)
    return await chat.ask(runtime, route, call)
