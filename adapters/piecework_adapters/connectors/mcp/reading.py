"""Reads an MCP server's tool list as operations, in any of the forms in which people save it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from piecework_adapters.connectors import tool_lists
from piecework_adapters.connectors.agents import (
    Effects,
    ForeignAgent,
    ForeignField,
    Operation,
    Source,
)
from piecework_adapters.connectors.calls import CATCH_ALL_NAMES
from piecework_adapters.connectors.documents import as_dict, as_list, is_saved_file
from piecework_adapters.connectors.parts import (
    files_field,
    other_data_field,
    other_text_field,
    text_field,
)
from piecework_adapters.connectors.tool_lists import Json, Signatures, text_at
from piecework_adapters.gateways import extensions
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.names import Url
from piecework_schemas.runtimes import McpRuntime

_TIMEOUT_SECONDS = 60
_UNFINISHED = "The list goes on in a further page. Import from the server itself to get it all."
_NEEDS_TASKS = (
    "It runs only as an MCP task (execution.taskSupport is required), and tools are not called so."
)
_BRIDGED = (
    "It has no address. Give one with --url, or serve it from your own machine with: "
    "piecework bridge MANIFEST -- COMMAND"
)


def read(document: Any, source: Source) -> ForeignAgent:
    pages = _pages_in(document)
    tools = [tool for page in pages for tool in tool_lists.entries_in(page["tools"], "name")]
    signatures = Signatures(document)
    operations, skipped = tool_lists.read_each(tools, ("name",), partial(_operation, signatures))
    url = source.url or _address(document, source.source_url)
    server = _server_in(document)
    warnings = {
        _UNFINISHED: pages[-1].get("nextCursor") is not None,
        _BRIDGED: url is None,
    }

    def runtime(routes: Mapping[str, Any]) -> McpRuntime:
        return McpRuntime(url=url, tools=dict(routes))

    return ForeignAgent(
        name=text_at(server, "name", "title"),
        version=text_at(server, "version"),
        description=text_at(server, "description") or text_at(document, "instructions"),
        operations=operations,
        skipped=skipped,
        warnings=[text for text, applies in warnings.items() if applies] + signatures.warnings,
        runtime=runtime,
    )


def _pages_in(document: Any) -> list[Json]:
    """Accepts one response or several, with or without JSON-RPC envelopes, or the bare tools."""
    entries = document if isinstance(document, list) else [document]
    if pages := [page for entry in entries if (page := _page_in(entry))]:
        return pages
    if document == [] or any(text_at(entry, "name") for entry in as_list(document)):
        return [{"tools": document}]
    if text_at(document, "name") and tool_lists.declares_inputs(document):
        return [{"tools": [document]}]
    raise InvalidRequest(
        'This is not a list of MCP tools. Give what tools/list answers: {"tools": [...]}.'
    )


def _page_in(entry: Any) -> Json | None:
    inner = map(as_dict(entry).get, ("result", "data", "server", "capabilities"))
    for page in map(as_dict, (entry, *inner)):
        tools = page.get("tools")
        is_by_name = any(isinstance(tool, dict) for tool in as_dict(tools).values())
        if isinstance(tools, list) or is_by_name:
            return page
    return None


def _server_in(document: Any) -> Json:
    named = map(as_dict(document).get, ("serverInfo", "server", "info"))
    return next((each for each in named if isinstance(each, dict)), as_dict(document))


def _address(document: Any, source_url: str | None) -> str | None:
    if source_url and not is_saved_file(source_url):
        return source_url
    for transport in as_list(as_dict(document).get("transports")):
        if "http" in text_at(transport, "type"):
            try:
                return wire.convert(text_at(transport, "url"), Url)
            except InvalidRequest:
                continue
    return None


def _operation(signatures: Signatures, name: str, tool: Json) -> Operation:
    meta, hints = as_dict(tool.get("_meta")), as_dict(tool.get("annotations"))
    if meta.get(extensions.GENERAL):
        raise InvalidRequest("It is the other marketplace's own tool, not a capability.")
    if as_dict(tool.get("execution")).get("taskSupport") == "required":
        raise InvalidRequest(_NEEDS_TASKS)
    inputs, outputs = signatures.inputs(tool), signatures.outputs(tool)
    if extensions.CAPABILITY in meta:
        tool_lists.require_no_files(inputs, tool.get("inputSchema"))
        tool_lists.require_no_files(outputs, tool.get("outputSchema"))
    else:
        outputs = tool_lists.allowing_empty(outputs)
    return Operation(
        name=name,
        description=text_at(tool, "description", "title") or text_at(hints, "title"),
        inputs=inputs,
        outputs=_with_content(outputs, inputs, is_resold=extensions.CAPABILITY in meta),
        route=name,
        effects="none" if meta.get(extensions.EFFECTS) == [] else _effects(hints),
        timeout_seconds=_TIMEOUT_SECONDS,
    )


def _effects(hints: Json) -> Effects:
    """In MCP, a tool that is marked as not read-only is destructive unless it says otherwise."""
    is_read_only, is_destructive = hints.get("readOnlyHint"), hints.get("destructiveHint")
    if is_read_only is True:
        return "none"
    if is_destructive is True or (is_read_only is False and is_destructive is not False):
        return "destructive"
    return "some" if is_read_only is False or hints.get("idempotentHint") is False else "unknown"


def _with_content(
    outputs: tuple[ForeignField, ...], inputs: tuple[ForeignField, ...], *, is_resold: bool
) -> tuple[ForeignField, ...]:
    """Adds outputs for what a result may hold beyond its schema. Another Piecework's holds none."""
    if any(field.required for field in outputs):
        return outputs if is_resold else (*outputs, other_text_field(), files_field())
    taken = {field.name for field in inputs + outputs}
    name = next((name for name in CATCH_ALL_NAMES if name not in taken), CATCH_ALL_NAMES[-1])
    text = text_field(name, "The tool's answer, as text.")
    return (text, *outputs, other_data_field(), files_field())
