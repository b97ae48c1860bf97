"""JSON Schemas for a model, made from Python types, and validation of the arguments it sends."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from piecework.kit.results import SkillError
from piecework.sdk.agent.signatures import Signature
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, choose_one_of, quoted

#: OpenAI's limit for strict schemas. A type that contains itself reaches it too.
_DEPTH = 10
_ENUM_TYPES = {str: "string", int: "integer"}

Schema = dict[str, Any]


def schema_of(kind: object, *, strict: bool = False) -> Schema:
    """A type's schema without `$ref`, which small models cannot follow.

    `strict` is OpenAI's mode.
    """
    try:
        root = msgspec.json.schema(kind)
    except TypeError as fault:
        raise InvalidManifest(f"a model cannot write this type as JSON: {fault}") from None
    return _Inliner(root.pop("$defs", {}), strict).inline(root, depth=1)


class _Inliner:
    def __init__(self, definitions: dict[str, Schema], strict: bool) -> None:
        self._definitions = definitions
        self._strict = strict

    def inline(self, node: Schema, depth: int) -> Schema:
        if depth > _DEPTH:
            raise InvalidManifest(f"a type for a model may nest {_DEPTH} deep at most.")
        node = self._definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        node = {key: value for key, value in node.items() if key not in ("$ref", "title")}
        if "enum" in node and len(kinds := set(map(type, node["enum"]))) == 1:
            node["type"] = _ENUM_TYPES.get(kinds.pop(), "null")
        node |= self._inner(node, depth)
        return _made_strict(node) if self._strict else node

    def _inner(self, node: Schema, depth: int) -> Schema:
        inner: Schema = {}
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                inner[key] = self.inline(node[key], depth + 1)
        for key, deeper in (("anyOf", depth), ("prefixItems", depth + 1)):
            if key in node:
                inner[key] = [self.inline(each, deeper) for each in node[key]]
        if named := node.get("properties"):
            inner["properties"] = {name: self.inline(named[name], depth + 1) for name in named}
        return inner


def _made_strict(node: Schema) -> Schema:
    for refused in ("default", "uniqueItems", "discriminator"):
        node.pop(refused, None)
    if node.get("type") != "object":
        return node
    if "properties" not in node:
        raise InvalidManifest("a model's answer cannot hold a dict. Use a list of records.")
    return node | {"required": list(node["properties"]), "additionalProperties": False}


class Parameter(NamedTuple):
    name: str
    hint: Any
    required: bool
    schema: Schema


def parameters_of(function: Callable[..., Any], signature: Signature) -> list[Parameter]:
    hints = get_type_hints(function, include_extras=True)
    declared = inspect.signature(function).parameters
    if untyped := [name for name in signature.inputs if name not in hints]:
        raise InvalidManifest(f'give "{untyped[0]}" a type, which the model needs to know.')
    return [
        Parameter(name, hints[name], required, _schema(hints[name], declared[name].default))
        for name, required in signature.inputs.items()
    ]


def object_schema(parameters: Iterable[Parameter]) -> Schema:
    listed = list(parameters)
    return {
        "type": "object",
        "properties": {each.name: each.schema for each in listed},
        "required": [each.name for each in listed if each.required],
        "additionalProperties": False,
    }


def checked(parameters: Iterable[Parameter], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Converts each argument to its parameter's type.

    Raises `SkillError` with advice for the model.
    """
    known = {each.name: each for each in parameters}
    if unknown := [name for name in arguments if name not in known]:
        message = f"There is no parameter {quoted(unknown[0])}.{choose_one_of(known)}"
        raise SkillError("invalid_arguments", message)
    given = {name: value for name, value in arguments.items() if _is_given(known[name], value)}
    if missing := [name for name in known if known[name].required and name not in given]:
        message = f'"{missing[0]}" is required. If you were not told it, ask. Do not guess.'
        raise SkillError("missing_argument", message)
    return {name: _converted(known[name], value) for name, value in given.items()}


def _is_given(parameter: Parameter, value: object) -> bool:
    """Models write null for what they mean to leave out."""
    return value is not None or {"type": "null"} in parameter.schema.get("anyOf", ())


def _converted(parameter: Parameter, value: object) -> object:
    try:
        return msgspec.convert(value, parameter.hint, strict=False, from_attributes=True)
    except msgspec.ValidationError as fault:
        message = f"{parameter.name}: {wire.explain(fault, parameter.hint)}"
        raise SkillError("invalid_arguments", message) from None


def _schema(hint: Any, default: object) -> Schema:
    schema = schema_of(hint)
    if description := _description(hint):
        schema["description"] = description
    if default is not None and isinstance(default, str | int | float):
        schema["default"] = wire.to_plain(default)
    return schema


def _description(hint: Any) -> str | None:
    """The text in `Annotated[int, "text"]`, also where that is one side of a union."""
    annotated = (each for each in (hint, *get_args(hint)) if get_origin(each) is Annotated)
    texts = (note for each in annotated for note in each.__metadata__ if isinstance(note, str))
    return next(texts, None)
