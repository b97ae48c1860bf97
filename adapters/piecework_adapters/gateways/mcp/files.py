"""Files in MCP: a result's files as content, and an argument's content as a stored file."""

import re
from base64 import b64decode
from contextlib import suppress
from mimetypes import guess_extension
from urllib.parse import unquote, unquote_to_bytes

from mcp import MCPError
from mcp.types import INVALID_PARAMS

from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.connectors.parts import plain_base64
from piecework_adapters.connectors.tool_lists import text_at
from piecework_adapters.gateways.backend import Attachment, GatewayBackend, Json
from piecework_adapters.gateways.payloads import file_id_at, file_url
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, NotFound, TooLarge, quoted
from piecework_schemas.files import File
from piecework_schemas.names import is_id
from piecework_schemas.tasks import Task

HOW_TO_SEND = "Give a file's id, or its content as data:TYPE;base64,CONTENT or data:TYPE,TEXT."
#: Models' APIs refuse a whole conversation that has an image of any other type.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FIRST_WITH_AUDIO, _FIRST_WITH_LINKS = "2025-03-26", "2025-06-18"
_DATA_URL = re.compile(r"data:([^;,]*)([^,]{0,500}),")
#: How common files begin in Base64. Other bare Base64 cannot be told from a path or a word.
_OPENINGS = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UEsDB": "application/zip",
}


async def blocks_of(task: Task, backend: GatewayBackend, revision: str) -> list[Json]:
    """The files of a task's output: their content as far as there is room, and then links."""
    blocks, addresses, room_bytes = [], [], limits.INLINE_FILE_BYTES
    for file in await backend.files.named_in(task):
        url = file_url(backend.origin, file.id)
        addresses.append(f"{file.name}: {url}")
        if file.size <= room_bytes:
            room_bytes -= file.size
            blocks.append(_block(file, await backend.files.read(file), url, revision))
        elif revision >= _FIRST_WITH_LINKS:
            about = {"name": file.name, "mimeType": file.media_type, "size": file.size}
            blocks.append({"type": "resource_link", "uri": url} | about)
    if addresses:
        # Many hosts show their user no resource, and tell their model of none.
        blocks.append({"type": "text", "text": "\n".join(["To download:", *addresses])})
    return blocks


def _block(file: File, content: bytes, url: str, revision: str) -> Json:
    """Bytes are written as Base64."""
    is_audio = file.media_type.startswith("audio/") and revision >= _FIRST_WITH_AUDIO
    if is_audio or file.media_type in _IMAGES:
        kind = "audio" if is_audio else "image"
        return {"type": kind, "data": content, "mimeType": file.media_type}
    return {"type": "resource", "resource": _resource(file, content, url)}


def _resource(file: File, content: bytes, url: str) -> Json:
    resource = {"uri": url, "mimeType": file.media_type}
    if medium_of(file.media_type) in ("text", "json"):
        with suppress(UnicodeDecodeError):
            return resource | {"text": content.decode()}
    return resource | {"blob": content}


async def resource_at(url: str, backend: GatewayBackend) -> Json:
    try:
        file = await backend.files.find(file_id_at(url, backend.origin) or "")
    except NotFound:
        about = {"uri": url[: limits.URL_CHARS]}
        raise MCPError(INVALID_PARAMS, f"There is no file at {quoted(url)}.", about) from None
    if file.size > limits.ATTACHMENT_BYTES:
        raise TooLarge(f"A file of over {limits.ATTACHMENT_BYTES:,} bytes must be downloaded.")
    return _resource(file, await backend.files.read(file), url)


def file_in(value: object, origin: str) -> Attachment | str:
    """What an argument gives for a file: the id of a stored one, or the content of a new one."""
    if not isinstance(value, str):
        return _from_block(as_dict(value), origin)
    if stored := value if is_id(value) else file_id_at(value, origin):
        return stored
    if url := _DATA_URL.match(value):
        body, media_type = value[url.end() :], url[1] or "text/plain"
        is_base64 = url[2].lower().endswith(";base64")
        return _attachment("", media_type, _decoded(body) if is_base64 else unquote_to_bytes(body))
    for opening, media_type in _OPENINGS.items():
        if value.startswith(opening):
            return _attachment("", media_type, _decoded(value))
    raise InvalidInput(f"{quoted(value)} is no file, and no address is fetched. {HOW_TO_SEND}")


def _from_block(block: Json, origin: str) -> Attachment | str:
    """From an image, audio, resource or link of MCP's own."""
    held = as_dict(block.get("resource")) or block
    name = text_at(held, "name", "filename") or unquote(text_at(held, "uri"))
    media_type = text_at(held, "mimeType", "mime_type")
    if written := text_at(held, "data", "blob"):
        return _attachment(name, media_type, _decoded(written))
    if isinstance(text := held.get("text"), str):
        return _attachment(name, media_type or "text/plain", text.encode())
    if uri := text_at(held, "uri"):
        return file_in(uri, origin)
    raise InvalidInput(f"this is no file. {HOW_TO_SEND}")


def _attachment(name: str, media_type: str, content: bytes) -> Attachment:
    name = name.rpartition("/")[2] or f"file{guess_extension(media_type) or ''}"
    return Attachment(name, media_type or "application/octet-stream", content)


def _decoded(written: str) -> bytes:
    try:
        return b64decode(plain_base64(written), validate=True)
    except ValueError:
        raise InvalidInput("the file's content is not Base64.") from None
