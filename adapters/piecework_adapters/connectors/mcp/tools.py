"""Listing and calling MCP tools, shared by the HTTP and stdio clients."""

import mimetypes
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from msgspec.structs import replace
from pydantic import TypeAdapter

from piecework_adapters.connectors import blame
from piecework_adapters.connectors.calls import Attachment, Files
from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.parts import Parts, plain_base64, strings_in, with_strings
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import INVALID_INPUT, Failure, Success

CLIENT = {"name": "piecework", "version": "1"}
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
#: Servers give the same code for an unknown tool as for bad arguments.
_UNKNOWN_TOOL = re.compile(r"unknown tool|no tool|\btool\b.{0,140}not found", re.IGNORECASE)
#: Some give it too for a result that breaks the tool's output schema, when the tool has run.
_BAD_OUTPUT = ("output validation", "output schema", "structured content")


def client_for(transport: Any, mode: str = "auto") -> Client:
    """A client that does not validate results, since the marketplace verifies them anyway."""
    return Client(
        transport,
        mode=mode,
        client_info=types.Implementation.model_validate(CLIENT),
        validate_tool_results=False,
        middleware=[_keep_unchecked, _repair_result],
    )


async def _keep_unchecked(message: Any, call_next: Any) -> Json:
    """Copies a page's raw tools into `_meta`, as the SDK refuses a whole list for one bad tool."""
    answer: Json = await call_next(message)
    if message.method != "tools/list":
        return answer
    tools = as_list(answer.get("tools"))
    return answer | {"tools": [*filter(_is_well_formed, tools)], "_meta": {"tools": tools}}


async def _repair_result(message: Any, call_next: Any) -> Json:
    answer: Json = await call_next(message)
    return _repaired(answer) if message.method == "tools/call" else answer


def result_in(answer: Json) -> types.CallToolResult:
    """Raises ValueError."""
    return types.CallToolResult.model_validate(_repaired(answer))


def _repaired(answer: Json) -> Json:
    """The SDK would refuse a whole result for a null, or for one block that it does not know."""
    if not isinstance(content := answer.get("content"), list | None):
        return answer
    return _without_nulls(answer) | {"content": [_block(each) for each in content or ()]}


def _block(written: Any) -> Json:
    """A content block. One that is not in MCP's format is delivered as JSON text."""
    block = _without_nulls(as_dict(written))
    block.pop("annotations", None)
    if block.get("type") in ("image", "audio"):
        block.setdefault("mimeType", text_at(block, "mime_type"))
    try:
        _BLOCK.validate_python(block)
    except ValueError:
        text = written if isinstance(written, str) else wire.encode(written).decode()
        return {"type": "text", "text": text}
    return {"type": "text"} | block


def _without_nulls(value: Json) -> Json:
    return {key: held for key, held in value.items() if held is not None}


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
    result: types.CallToolResult, input: Json, wanted: frozenset[str], files: Files
) -> Success | Failure:
    parts = _parts(result)
    if not result.is_error:
        return Success(await parts.result(wanted, files))
    # Another Piecework gives the error's code in `_meta`.
    told = as_dict((result.meta or {}).get("error"))
    if not (code := text_at(told, "code")) and not told:
        return _blamed(parts.text or "The tool failed.", input, "tool_error")
    return Failure(
        code=INVALID_INPUT if code == INVALID_INPUT else "tool_error",
        message=parts.text.removeprefix(f"{INVALID_INPUT}: ") or "The tool failed.",
        retryable=told.get("retryable") is True,
    )


def _blamed(message: str, input: Json, code: str) -> Failure:
    """A tool that fails on an address which the customer gave is not at fault, whatever it says."""
    addresses = [text for text in strings_in(input) if text.startswith(("http://", "https://"))]
    if blame.quotes_a_value(message, addresses) and not blame.cause_of(message, input):
        return Failure(INVALID_INPUT, message)
    return blame.failure(message, input, code)


def failure_of(error: MCPError, input: Json) -> Failure:
    """No such failure is retryable: an input that crashes a server would crash it each time."""
    if any(words in error.message.lower() for words in _BAD_OUTPUT):
        return Failure("mcp_error", error.message)
    failure = _blamed(error.message, input, "mcp_error")
    is_refused = error.code == types.INVALID_PARAMS and not _UNKNOWN_TOOL.search(error.message)
    if is_refused and blame.cause_of(error.message, input) in (None, "input"):
        return Failure(INVALID_INPUT, error.message)
    has_not_run = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    return replace(failure, nothing_done=failure.nothing_done or has_not_run)


def _parts(result: types.CallToolResult) -> Parts:
    structured = result.structured_content
    parts = Parts(data=[] if structured is None else [structured])
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                parts.texts.append(text)
            case types.ResourceLink(uri=uri, description=about):
                parts.texts.append(f"{uri} ({about})" if about else uri)
            case types.BlobResourceContents(uri=uri, mime_type=media_type, blob=blob):
                parts.files.append(Attachment(unquote(uri), media_type or "", _decoded(blob)))
            case types.ImageContent() | types.AudioContent() as media:
                name = media.type + (mimetypes.guess_extension(media.mime_type) or "")
                parts.files.append(Attachment(name, media.mime_type, _decoded(media.data)))
    return parts


def _decoded(written: str) -> bytes:
    return b64decode(plain_base64(written))


def progress_line(params: Json) -> str:
    """A notification with no message gives its numbers."""
    numbers = [f"{n:g}" for n in map(params.get, ("progress", "total")) if type(n) in (int, float)]
    return text_at(params, "message") or " of ".join(numbers)


def progress_to(report: Callable[[str], None]) -> ProgressFnT:
    """The SDK's callback for progress notifications."""

    async def relay(progress: float, total: float | None, message: str | None) -> None:
        report(progress_line({"progress": progress, "total": total, "message": message}))

    return relay
