"""The messages for one call. The seller writes the system's, and the customer the user's."""

from base64 import b64encode
from typing import Any, NamedTuple

from piecework_adapters.foreign.attachments import require_small
from piecework_adapters.foreign.calls import Attachment, Call, Files
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes.openai import ChatRoute
from piecework_schemas.text import NotText, decode, label_of

#: About what English takes. Only the endpoint knows the true count.
_BYTES_PER_TOKEN = 4


class Prompt(NamedTuple):
    messages: list[dict[str, Any]]
    estimated_tokens: int


async def prompt_for(route: ChatRoute, call: Call) -> Prompt:
    instructions, said = _instructions(route), _said(route, call.assignment.input)
    attached = await _attached(call.access.files)
    content = [{"type": "text", "text": said}, *attached] if attached else said
    system = [{"role": "system", "content": instructions}] if instructions else []
    tokens = len((instructions + said).encode()) // _BYTES_PER_TOKEN
    return Prompt([*system, {"role": "user", "content": content}], tokens)


def _instructions(route: ChatRoute) -> str:
    if route.function is None:
        return route.instructions
    return (
        f"You are the function {route.function}. The user's message holds its arguments. "
        f"Answer with its result alone.\n\n{route.instructions}"
    ).strip()


def _said(route: ChatRoute, input: dict[str, Any]) -> str:
    if route.sends_fields:
        return "{}"
    values = [*input.values()]
    if route.function is None and len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return wire.encode(input).decode()


async def _attached(files: Files) -> list[dict[str, Any]]:
    parts, size_bytes = [], 0
    for file_id in sorted(files.given):
        file = await files.read(file_id)
        size_bytes += len(file.content)
        require_small(size_bytes)
        parts.append(_part(file))
    return parts


def _text_in(file: Attachment) -> str:
    try:
        return decode(file.content, label_of(file.content, file.media_type))
    except NotText as fault:
        raise InvalidInput(f"{quoted(file.name)}: {fault} Save the file as UTF-8.") from None


def _part(file: Attachment) -> dict[str, Any]:
    if file.media_type.startswith("text/"):
        return {"type": "text", "text": f"{file.name}:\n{_text_in(file)}"}
    inline = f"data:{file.media_type};base64,{b64encode(file.content).decode()}"
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": inline}}
    return {"type": "file", "file": {"filename": file.name, "file_data": inline}}
