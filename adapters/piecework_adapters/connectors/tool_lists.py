"""Reading lists of skills or tools, and their input and output schemas, in their many forms."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField, Operation
from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_adapters.connectors.json_schema.dialects import MIN_SIZE_KEYWORDS
from piecework_adapters.gateways import extensions
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.imports import Skipped

_INPUT_KEYS = ("inputSchema", "input_schema", "parameters", "arguments")
_OUTPUT_KEYS = ("outputSchema", "output_schema")

Json = dict[str, Any]


def text_at(entry: Any, *keys: str) -> str:
    """The first non-blank value of these keys.

    Numbers count, as YAML reads a name like 1.0 as one.
    """
    for value in map(as_dict(entry).get, keys):
        if type(value) in (str, int, float) and str(value).strip():
            return str(value)
    return ""


def entries_in(offers: Any, name_key: str) -> list[Any]:
    """The entries of a list, or the values of an object, each with its key as its name."""
    if isinstance(offers, dict):
        return [{name_key: name} | as_dict(entry) for name, entry in offers.items()]
    return as_list(offers)


def read_each(
    entries: list[Any], name_keys: Iterable[str], read: Callable[[str, Json], Operation]
) -> tuple[list[Operation], list[Skipped]]:
    """Reads each entry as an operation. `read` raises `InvalidRequest` to skip one."""
    if len(entries) > limits.OFFERS_PER_DOCUMENT:
        raise InvalidRequest(
            f"It lists over {limits.OFFERS_PER_DOCUMENT:,} skills or tools. Split it."
        )
    operations: dict[str, Operation] = {}
    skipped = []
    for number, entry in enumerate(entries, 1):
        name = text_at(entry, *name_keys)
        try:
            _require_usable(name, operations)
            operations[name] = read(name, entry)
        except InvalidRequest as fault:
            skipped.append(Skipped(name[: limits.MESSAGE_CHARS] or f"#{number}", fault.detail))
    return list(operations.values()), skipped


def _require_usable(name: str, taken: dict[str, Operation]) -> None:
    if not name:
        raise InvalidRequest("It has no name.")
    if len(name) > limits.MESSAGE_CHARS or min(name) < " ":
        raise InvalidRequest(f"Its name is not one line of at most {limits.MESSAGE_CHARS} letters.")
    if name in taken:
        raise InvalidRequest("An earlier one has the same name.")


class Signatures:
    """The inputs and outputs that the skills or tools of one document declare."""

    def __init__(self, document: Any) -> None:
        self._shared = Schemas(document)
        self._unresolved: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        if not self._unresolved:
            return []
        return [
            f"{len(self._unresolved)} references lead nowhere in the document, such as "
            f"{quoted(min(self._unresolved))}. Any value is accepted in their place."
        ]

    def inputs(self, entry: Json) -> tuple[ForeignField, ...]:
        return self._fields(_schema_at(entry, _INPUT_KEYS))

    def outputs(self, entry: Json) -> tuple[ForeignField, ...]:
        """Verification treats null as absent, so an output that may be null is optional."""
        fields = self._fields(_schema_at(entry, _OUTPUT_KEYS))
        return tuple(replace(f, required=f.required and not _may_be_null(f)) for f in fields)

    def _fields(self, schema: Json) -> tuple[ForeignField, ...]:
        """A `$ref` should be relative to its own schema, but some are relative to the document."""
        own = Schemas(schema)
        fields = own.fields(schema)
        if not (lost := own.unresolved):
            return fields
        if not schema.keys() & {"$defs", "definitions"}:
            fields, lost = self._shared.fields(schema), self._shared.unresolved
        self._unresolved |= lost
        return fields


def declares_inputs(entry: Json) -> bool:
    return any(entry.get(key) for key in _INPUT_KEYS)


def allowing_empty(outputs: tuple[ForeignField, ...]) -> tuple[ForeignField, ...]:
    """Allows empty outputs, which verification refuses by default: a search may find nothing."""
    is_alone = sum(field.required for field in outputs) == 1

    def loosened(field: ForeignField) -> ForeignField:
        least = MIN_SIZE_KEYWORDS.get(str(field.schema.get("type")))
        if not field.required or not least or (is_alone and least != "minItems"):
            return field
        return replace(field, schema={least: 0} | field.schema)

    return tuple(map(loosened, outputs))


def with_files(fields: tuple[ForeignField, ...], schema: Any) -> tuple[ForeignField, ...]:
    """Marks file fields.

    Use it only for another Piecework, where the format "file" means the same.
    """
    properties = as_dict(as_dict(schema).get("properties"))
    return tuple(_as_file(field, as_dict(properties.get(field.name))) for field in fields)


def require_no_files(fields: tuple[ForeignField, ...], schema: Any) -> None:
    if with_files(fields, schema) != fields:
        raise InvalidRequest("Files pass between marketplaces only by A2A. Import its card.")


def _as_file(field: ForeignField, written: Json) -> ForeignField:
    marked = {"format": FILE_FORMAT}
    if _is_file(written):
        return replace(field, schema=field.schema | marked)
    if _is_file(as_dict(written.get("items"))):
        items = as_dict(field.schema.get("items")) | marked
        return replace(field, schema=field.schema | {"items": items})
    return field


def _is_file(schema: Json) -> bool:
    return FILE_FORMAT in (schema.get("format"), schema.get(extensions.FORMAT))


def _may_be_null(field: ForeignField) -> bool:
    declared = field.schema.get("type", "null")
    return "null" in (declared if isinstance(declared, list) else [declared])


def _schema_at(entry: Json, keys: Iterable[str]) -> Json:
    schema: Any = next((entry[key] for key in keys if entry.get(key)), {})
    if isinstance(schema, str):
        schema = _decoded(schema)
    if isinstance(schema, list):
        return _of_parameters(schema)
    if schema is not True and not isinstance(schema, dict):
        raise InvalidRequest("Its schema is not a JSON Schema object.")
    return as_dict(schema)


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def _of_parameters(parameters: list[Any]) -> Json:
    """Converts `[{name, type, required}]`, which is not standard but common in registries."""
    named = {name: each for each in parameters if (name := text_at(each, "name"))}
    return {
        "type": "object",
        "properties": {name: _of_parameter(each) for name, each in named.items()},
        "required": [name for name, each in named.items() if _is_required(each)],
    }


def _of_parameter(parameter: Json) -> Json:
    rules = {key: parameter[key] for key in ("type", "enum", "items") if key in parameter}
    described = {"description": text_at(parameter, "description", "desc")}
    return described | rules | as_dict(parameter.get("schema"))


def _is_required(parameter: Json) -> bool:
    return parameter.get("required") is True or parameter.get("optional") is False
