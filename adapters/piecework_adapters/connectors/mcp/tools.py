"""Listing and calling MCP tools, shared by the HTTP and stdio clients."""

import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT

from piecework_adapters.connectors.calls import Attachment, Files
from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.parts import Parts, strings_in, with_strings
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import INVALID_INPUT, Failure, Success

_CLIENT = types.Implementation(name="piecework", version="1")
#: Servers give the same code for an unknown tool as for bad arguments.
_UNKNOWN_TOOL = ("unknown tool", "no tool", "not found")
#: Some give it too for a result that breaks the tool's output schema, when the tool has run.
_BAD_OUTPUT = ("output validation", "output schema", "structured content")


def client_for(transport: Any, mode: str = "auto") -> Client:
    """A client that does not validate results, since the marketplace verifies them anyway."""
    return Client(
        transport,
        mode=mode,
        client_info=_CLIENT,
        validate_tool_results=False,
        middleware=[_keep_unchecked],
    )


async def _keep_unchecked(message: Any, call_next: Any) -> Json:
    """Copies a page's raw tools into `_meta`, as the SDK refuses a whole list for one bad tool."""
    answer: Json = await call_next(message)
    if message.method != "tools/list":
        return answer
    tools = as_list(answer.get("tools"))
    return answer | {"tools": [*filter(_is_well_formed, tools)], "_meta": {"tools": tools}}


def _is_well_formed(tool: Any) -> bool:
    try:
        listed = types.Tool.model_validate(tool)
    except ValueError:
        return False
    schemas = filter(None, (listed.input_schema or {"": ""}, listed.output_schema))
    return all(schema.get("type") == "object" for schema in schemas)


async def list_all(client: Client) -> Json:
    """The server's name and all its tools, as `reading.read` takes them."""
    tools: list[Any] = []
    seen: set[str] = set()
    cursor = None
    while len(seen) < limits.PAGES_PER_TOOL_LIST and len(tools) <= limits.OFFERS_PER_DOCUMENT:
        page = await client.list_tools(cursor=cursor)
        tools += (page.meta or {})["tools"]
        if (cursor := page.next_cursor) is None or cursor in seen:
            server = client.server_info.model_dump(mode="json") if client.server_info else {}
            return {"serverInfo": server, "instructions": client.instructions, "tools": tools}
        seen.add(cursor)
    raise InvalidRequest(
        f"The server lists over {limits.OFFERS_PER_DOCUMENT:,} tools "
        f"or {limits.PAGES_PER_TOOL_LIST} pages."
    )


async def with_contents(input: Json, files: Files) -> Json:
    """Replaces file ids with their content in Base64, because a tool takes only JSON."""
    if not (given := set(files.given)):
        return input
    ids = [id for id in strings_in(input) if id in given]
    contents = {id: b64encode((await files.read(id)).content).decode() for id in ids}
    arguments: Json = with_strings(input, lambda text: contents.get(text, text))
    return arguments


async def outcome_of(
    result: types.CallToolResult, wanted: frozenset[str], files: Files
) -> Success | Failure:
    parts = _parts(result)
    if not result.is_error:
        return Success(await parts.result(wanted, files))
    # Another Piecework gives the error's code in `_meta`.
    told = as_dict((result.meta or {}).get("error"))
    code = text_at(told, "code")
    return Failure(
        code=INVALID_INPUT if code == INVALID_INPUT else "tool_error",
        message=parts.text.removeprefix(f"{INVALID_INPUT}: ") or "The tool failed.",
        retryable=told.get("retryable") is True,
    )


def failure_of(error: MCPError) -> Failure:
    """No such failure is retryable: an input that crashes a server would crash it each time."""
    if any(words in error.message.lower() for words in _BAD_OUTPUT):
        return Failure("mcp_error", error.message)
    if error.code == types.INVALID_PARAMS:
        is_unknown = any(words in error.message.lower() for words in _UNKNOWN_TOOL)
        if not is_unknown:
            return Failure(INVALID_INPUT, error.message)
    return Failure(
        code="mcp_error",
        message=error.message,
        nothing_done=error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND),
    )


def _parts(result: types.CallToolResult) -> Parts:
    structured = result.structured_content
    parts = Parts(data=[] if structured is None else [structured])
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                parts.texts.append(text)
            case types.ResourceLink(uri=uri):
                parts.texts.append(uri)
            case types.BlobResourceContents(uri=uri, mime_type=media_type, blob=blob):
                parts.files.append(Attachment(unquote(uri), media_type or "", b64decode(blob)))
            case types.ImageContent() | types.AudioContent() as media:
                name = media.type + (mimetypes.guess_extension(media.mime_type) or "")
                parts.files.append(Attachment(name, media.mime_type, b64decode(media.data)))
    return parts


def progress_to(report: Callable[[str], None]) -> ProgressFnT:
    """The SDK's callback for progress notifications. One with no message gives its numbers."""

    async def relay(progress: float, total: float | None, message: str | None) -> None:
        report(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

    return relay
