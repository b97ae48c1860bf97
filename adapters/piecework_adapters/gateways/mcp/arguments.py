"""A tool's arguments as hosts write them, read as the input that they mean."""

from collections.abc import Iterable

from mcp import MCPError
from mcp.types import INVALID_PARAMS
from msgspec.structs import replace

from piecework_adapters.gateways.backend import GatewayBackend, Json
from piecework_adapters.gateways.mcp import files, tool_definitions
from piecework_schemas import limits
from piecework_schemas.documents.string_coercion import StringCoercion
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.fields import Field
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Task

_OBJECT = {"type": "object"}


def of_tool(name: str, written: object) -> Json:
    """Models fill in the options that they do not need, with null or with an empty value."""
    given = StringCoercion().typed(written or {}, _OBJECT)
    if not isinstance(given, dict):
        raise MCPError(INVALID_PARAMS, "arguments must be an object.")
    if not (schemas := tool_definitions.GENERAL_ARGUMENTS.get(name)):
        return given
    typed = StringCoercion().typed_members(given, schemas)
    return {
        key: value
        for key, value in typed.items()
        if value is not None and not (key in schemas and value in ("", [], {}))
    }


async def as_input(given: Json, fields: Iterable[Field], backend: GatewayBackend) -> Json:
    """Each value as its field's type, with files stored. Of two fields, the later counts."""
    schemas = {field.name: field.schema for field in fields if field.name in given}
    input, new = StringCoercion().typed_members(given, schemas), _NewFiles(backend)
    for name, schema in schemas.items():
        for place in backend.files.places_in(schema) if name in input else ():
            try:
                input[name] = await new.stored_at(place, input[name])
            except InvalidInput as fault:
                raise InvalidInput(f"{name}: {fault.detail}") from None
    return input


async def as_reply(reply: Reply, task: Task, backend: GatewayBackend) -> Reply:
    asked = backend.catalog.asked(task, task.questions).fields
    fields = backend.catalog.fields_named(reply.input) + asked
    return replace(reply, input=await as_input(reply.input, fields, backend))


class _NewFiles:
    def __init__(self, backend: GatewayBackend) -> None:
        self._backend = backend
        self._count = 0

    async def stored_at(self, place: tuple[str | None, ...], value: object) -> object:
        """The value, with an id for each file's content at the place."""
        if not place:
            return None if value is None else await self._id_of(value)
        step, rest = place[0], place[1:]
        if step is None and isinstance(value, list):
            return [await self.stored_at(rest, item) for item in value]
        if isinstance(value, dict) and step in value:
            return value | {step: await self.stored_at(rest, value[step])}
        return value

    async def _id_of(self, value: object) -> str:
        if isinstance(file := files.file_in(value, self._backend.origin), str):
            return file
        self._count += 1
        if self._count > limits.FILES_PER_STEP:
            raise TooLarge(f"A call may have {limits.FILES_PER_STEP} files. Upload them instead.")
        return await self._backend.files.keep(file)
