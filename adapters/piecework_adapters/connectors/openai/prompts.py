"""Builds a chat request's messages and its structured-output schema.

The seller writes the system message, and the customer the user message. Schema rules that OpenAI's
strict mode refuses are left out of the request, but verification still applies them.
"""

import re
from base64 import b64encode
from typing import Any, NamedTuple

import msgspec

from piecework_adapters.connectors.calls import Attachment, Call, Files, require_small
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_adapters.connectors.parts import strings_in
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes import ChatRoute
from piecework_schemas.text import NotText, decode, label_of

#: An estimate for English. Only the endpoint knows the true count.
_BYTES_PER_TOKEN = 4
_LEVELS = 10
_KEPT = frozenset(
    {"type", "description", "enum", "pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = frozenset(
    {"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_FENCED = re.compile(r"```\w*+\s*+(?P<inside>.*)```", re.DOTALL)


class Prompt(NamedTuple):
    messages: list[dict[str, Any]]
    estimated_tokens: int


async def prompt_for(route: ChatRoute, call: Call) -> Prompt:
    instructions, said = _instructions(route), _user_text(route, call.assignment.input)
    attached = await _attached(call.access.files, call.assignment.input)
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


def _user_text(route: ChatRoute, input: dict[str, Any]) -> str:
    if route.sends_fields:
        return "{}"
    values = [*input.values()]
    if route.function is None and len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return wire.encode(input).decode()


async def _attached(files: Files, input: dict[str, Any]) -> list[dict[str, Any]]:
    """The step's files, in the order in which the input names them."""
    named = [text for text in strings_in(input) if text in files.given]
    parts, size_bytes = [], 0
    for file_id in dict.fromkeys([*named, *sorted(files.given)]):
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


class _NotStrict(Exception):
    """Strict mode has no way to say "any value" or "any keys"."""


class StructuredOutput:
    """Asks for a capability's outputs as JSON, and reads them from the answer."""

    def __init__(self, route: ChatRoute) -> None:
        outputs = route.outputs | route.optional_outputs
        self._schema = {
            "type": "object",
            "properties": {name: Schemas(held).plain(held) for name, held in outputs.items()},
            "required": [*route.outputs],
        }

    @property
    def response_format(self) -> dict[str, Any]:
        try:
            schema, is_strict = _strict(self._schema, _LEVELS), True
        except _NotStrict:
            schema, is_strict = self._schema, False
        asked = {"name": "result", "schema": schema, "strict": is_strict}
        return {"type": "json_schema", "json_schema": asked}

    def read(self, answer: str) -> dict[str, Any] | None:
        """The answer as a JSON object, or None.

        An endpoint that ignores schemas may add a code fence.
        """
        fenced = _FENCED.fullmatch(answer)
        try:
            value = msgspec.json.decode(fenced["inside"] if fenced else answer, type=dict[str, Any])
        except (ValueError, RecursionError):
            return None
        _drop_unset(value, self._schema)
        return value


def _strict(schema: Any, levels: int) -> dict[str, Any]:
    if not (levels and schema and schema.keys() & {"type", "anyOf"}) or "prefixItems" in schema:
        raise _NotStrict
    if "anyOf" in schema:
        if "properties" in schema:
            raise _NotStrict
        return {"anyOf": [_strict(branch, levels - 1) for branch in schema["anyOf"]]}
    strict = {key: value for key, value in schema.items() if key in _KEPT}
    if schema.get("format") in _FORMATS:
        strict["format"] = schema["format"]
    if "array" in schema["type"]:
        strict["items"] = _strict(schema.get("items"), levels - 1)
    return strict | _closed(schema, levels) if "object" in schema["type"] else strict


def _closed(schema: dict[str, Any], levels: int) -> dict[str, Any]:
    """In strict mode every property is required, so an optional one is made nullable."""
    if not schema.get("properties") or schema.get("additionalProperties"):
        raise _NotStrict
    properties = {name: _strict(held, levels - 1) for name, held in schema["properties"].items()}
    for name in properties.keys() - set(schema.get("required", ())):
        properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
    return {"properties": properties, "required": [*properties], "additionalProperties": False}


def _drop_unset(value: Any, schema: Any) -> None:
    """Takes out the nulls that stand for optional properties."""
    if not isinstance(schema, dict):
        return
    for branch in schema.get("anyOf", ()):
        _drop_unset(value, branch)
    if isinstance(value, list):
        for item in value:
            _drop_unset(item, schema.get("items"))
    elif isinstance(value, dict):
        for name, held in schema.get("properties", {}).items():
            if value.get(name) is None and name not in schema.get("required", ()):
                value.pop(name, None)
            _drop_unset(value.get(name), held)
