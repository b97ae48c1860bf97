"""Python types as JSON Schemas, and their values to and from JSON.

msgspec does the work, except for types that need Pydantic. That is imported only once the seller's
own code has, so the SDK does not depend on it.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect as types

from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money

Schema = dict[str, Any]
_RECORDS = (types.DataclassType, types.StructType, types.TypedDictType)
_PYDANTIC_MODULES = ("pydantic", "annotated_types")
_HOLD_SCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", float: "number"}


class TypedValue(NamedTuple):
    """A parameter, or one part of a result."""

    is_required: bool
    schema: Schema


def schema_of(hint: Any, *, is_result: bool = False) -> Schema:
    """The schema without `$ref`. It allows anything where a type has no schema, or recurs."""
    try:
        root = _pydantic_schema(hint, is_result) if _needs_pydantic(hint) else _own_schema(hint)
    except (TypeError, RuntimeError):
        return {}
    schema: Schema = _inlined(root, root.pop("$defs", {}))
    notes = (note for each in (hint, *get_args(hint)) for note in getattr(each, "__metadata__", ()))
    text = next((note for note in notes if isinstance(note, str)), None)
    return schema | {"description": text} if text else schema


def parts_of(hint: Any) -> dict[str, TypedValue] | None:
    """The fields of a dataclass, Struct, TypedDict or Pydantic model. None for any other type."""
    if _is_model(hint := bare(hint)):
        schema = schema_of(hint, is_result=True)
        if schema.get("type", "object") != "object":  # A RootModel, of a list for example.
            return None
        return {
            name: TypedValue(name in schema.get("required", ()) and not allows_null(each), each)
            for name, each in schema.get("properties", {}).items()
        }
    try:
        info = types.type_info(hint)
    except TypeError:
        return None
    if not isinstance(info := info.type if isinstance(info, types.Metadata) else info, _RECORDS):
        return None
    hints, parts = get_type_hints(get_origin(hint) or hint, include_extras=True), {}
    for field in info.fields:
        schema = schema_of(_unwrapped(hints[field.name]), is_result=True)
        parts[field.encode_name] = TypedValue(field.required and not allows_null(schema), schema)
    return parts


def bare(hint: Any) -> Any:
    """The type without its annotations, and without `| None`."""
    if get_origin(hint) is Annotated:
        return bare(get_args(hint)[0])
    others = [each for each in get_args(hint) if each is not NoneType]
    return bare(others[0]) if get_origin(hint) in (Union, UnionType) and len(others) == 1 else hint


def allows_null(schema: Schema) -> bool:
    return {"type": "null"} in schema.get("anyOf", ())


def without_null(schema: Schema) -> Schema:
    """A null counts as no value, so a field's own schema need not allow one."""
    if not allows_null(schema):
        return schema
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    others = [each for each in schema["anyOf"] if each != {"type": "null"}]
    return (others[0] if len(others) == 1 else {"anyOf": others}) | rest


def converter(hint: Any) -> Callable[[Any], Any]:
    """A function from a JSON value to the type. It raises `InvalidRequest` if that refuses it."""
    if _needs_pydantic(hint):
        return _pydantic_converter(hint)
    return lambda value: value if hint in (Any, type(value)) else wire.convert(value, hint)


def _pydantic_converter(hint: Any) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(hint)

    def convert(value: object) -> Any:
        try:
            # A strict model takes a date or a tuple from JSON, but not from a text or a list.
            return adapter.validate_json(wire.encode(value))
        except ValidationError as fault:
            first = fault.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InvalidRequest(f"{where}: {first['msg']}" if where else first["msg"]) from None

    return convert


def to_plain(value: object) -> Any:
    return msgspec.json.decode(_encode(value))


def is_pydantic_field(default: object) -> bool:
    return _is_from_pydantic(type(default)) and hasattr(default, "is_required")


def _simplified(value: Any) -> object:
    if isinstance(value, Money):
        return str(value)
    if isinstance(value, str):  # A subclass, such as the text of a LangChain message.
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if _is_model(type(value)):
        return value.model_dump(by_alias=False)
    if _is_from_pydantic(type(value)):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=_simplified, decimal_format="number").encode


def _unwrapped(hint: Any) -> Any:
    is_marked = getattr(get_origin(hint), "_name", "") in ("Required", "NotRequired")
    return get_args(hint)[0] if is_marked else hint


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")


def _is_from_pydantic(kind: object) -> bool:
    return getattr(kind, "__module__", "").startswith(_PYDANTIC_MODULES)


def _needs_pydantic(hint: Any, within: tuple[Any, ...] = ()) -> bool:
    if "pydantic" not in sys.modules or hint in within:
        return False
    if _is_model(hint) or _is_from_pydantic(hint) or _is_from_pydantic(type(hint)):
        return True
    is_dataclass = isinstance(hint, type) and dataclasses.is_dataclass(hint)
    inner = get_type_hints(hint, include_extras=True).values() if is_dataclass else get_args(hint)
    return any(_needs_pydantic(each, (*within, hint)) for each in inner)


def _own_schema(hint: Any) -> Schema:
    return msgspec.json.schema(hint, schema_hook=lambda _: {})


def _pydantic_schema(hint: Any, is_result: bool) -> Schema:
    from pydantic import TypeAdapter

    return TypeAdapter(hint).json_schema(
        by_alias=not is_result,
        mode="serialization" if is_result else "validation",
        schema_generator=_generator(),
    )


@cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            bounds = {key: float(schema[key]) for key in ("ge", "gt", "le", "lt") if key in schema}
            number: Any = {"type": "float", **bounds}
            return self.float_schema(number)

        def datetime_schema(self, schema: Any) -> Schema:
            """The format `date-time` demands an offset, which a plain `datetime` may lack."""
            is_aware = schema.get("tz_constraint") == "aware"
            return super().datetime_schema(schema) if is_aware else {"type": "string"}

        def time_schema(self, schema: Any) -> Schema:
            """So does the format `time`."""
            is_aware = schema.get("tz_constraint") == "aware"
            return super().time_schema(schema) if is_aware else {"type": "string"}

    return Generator


def _inlined(node: Any, definitions: Schema, within: tuple[str, ...] = ()) -> Any:
    if isinstance(node, list):
        return [_inlined(each, definitions, within) for each in node]
    if not isinstance(node, dict):
        return node
    if name := node.get("$ref", "").rpartition("/")[2]:
        if name in within:
            return {}
        node, within = definitions[name] | node, (*within, name)
    node = {k: value for k, value in node.items() if k not in ("$ref", "title", "discriminator")}
    node |= {key: _inlined(node[key], definitions, within) for key in _HOLD_SCHEMAS if key in node}
    if named := node.get("properties"):
        node["properties"] = {key: _inlined(named[key], definitions, within) for key in named}
    if node.get("format") == "decimal":
        node = {key: value for key, value in node.items() if key != "format"} | {"type": "number"}
    if len(kinds := set(map(type, node.get("enum", ())))) == 1 and kinds <= _JSON_TYPES.keys():
        node["type"] = _JSON_TYPES[kinds.pop()]
    return node
