"""What a handler's signature and docstring say: its inputs, its outputs, and their fields."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from piecework.sdk.agent import type_hints
from piecework.sdk.agent.context import Context
from piecework.sdk.agent.type_hints import Schema, TypedValue
from piecework.sdk.errors import AgentError
from piecework_schemas import limits
from piecework_schemas.errors import InvalidManifest, InvalidRequest
from piecework_schemas.fields import OwnField
from piecework_schemas.manifests import Capability, entry_of

_Parameter = inspect.Parameter
#: The output of a function that returns one bare value, unless its seller names it.
RESULT = "result"
#: `name: text` and `name (type): text` as Google's style has them, and `:param name: text`.
_DESCRIBED = re.compile(
    r"^(?P<indent>[ \t]*)(?::param (?:\S+ )?)?(?P<name>\w+)(?: \([^)\n]*\))?: +"
    r"(?P<text>.+(?:\n(?P=indent)[ \t]+.+)*)",
    re.MULTILINE,
)


class Signature:
    """A handler's input fields, `Context` parameters and output fields, from its type hints."""

    def __init__(self, function: Callable[..., Any], *, has_named_outputs: bool = False) -> None:
        self._has_named_outputs = has_named_outputs
        self._hints = _type_hints(function)
        self._docstring = inspect.getdoc(function) or ""
        bare = inspect.unwrap(function)
        self.is_generator = inspect.isgeneratorfunction(bare) or inspect.isasyncgenfunction(bare)
        self.contexts: list[str] = []
        self.takes_any_field = False
        #: Each name, and whether it is required.
        self.inputs: dict[str, bool] = {}
        self._defaults: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            self._add(parameter)
        self._result = Any if self.is_generator else self._hints.get("return", Any)

    def _add(self, parameter: _Parameter) -> None:
        name, default, hint = parameter.name, parameter.default, self._hints.get(parameter.name)
        if parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL):
            raise InvalidManifest(f'fields are passed by name, which "{parameter}" does not allow.')
        if parameter.kind is _Parameter.VAR_KEYWORD:
            self.takes_any_field = True
        elif Context in (hint, *get_args(hint)):
            self.contexts.append(name)
        elif type_hints.is_pydantic_field(default):
            self._hints[name] = Annotated[hint or Any, default]
            self.inputs[name], self._defaults[name] = default.is_required(), default
        else:
            self.inputs[name], self._defaults[name] = default is _Parameter.empty, default

    @cached_property
    def parts(self) -> dict[str, TypedValue] | None:
        """The fields of its result, if that is a record."""
        return type_hints.parts_of(self._result)

    @cached_property
    def _converters(self) -> dict[str, Callable[[Any], Any]]:
        return {name: type_hints.converter(self._hints.get(name, Any)) for name in self.inputs}

    @cached_property
    def returns_one_value(self) -> bool:
        """Whether its result is the value of its only output, rather than a record of outputs."""
        kind = type_hints.bare(self._result)
        origin = get_origin(kind) or kind
        is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
        if is_mapping or kind in (Any, NoneType, object):
            return False
        schema = type_hints.schema_of(kind, is_result=True)
        if self.parts is None and schema.get("type", "object") != "object":
            return True
        # A union of records, or a record with no required part, promises no output but itself.
        has_required_part = any(part.is_required for part in (self.parts or {}).values())
        return bool(schema) and not (self._has_named_outputs or has_required_part)

    def outputs(self) -> dict[str, bool]:
        """Each field of a typed result, and whether it is required."""
        if self.returns_one_value:
            return {RESULT: True}
        return {name: part.is_required for name, part in (self.parts or {}).items()}

    def arguments(self, input: dict[str, Any], context: Context) -> dict[str, Any]:
        """The keyword arguments for one call, each of the type that its parameter names."""
        arguments = dict(input) if self.takes_any_field else {}
        for name, convert in self._converters.items():
            if name in input:
                try:
                    arguments[name] = convert(input[name])
                except InvalidRequest as fault:
                    cause = f"{name}: {fault.detail}"
                    raise AgentError("invalid_input", cause, nothing_done=True) from None
            elif type_hints.is_pydantic_field(default := self._defaults[name]):
                arguments[name] = default.get_default(call_default_factory=True)
        return arguments | dict.fromkeys(self.contexts, context)

    def fields(self, capability: Capability) -> Iterator[OwnField]:
        """A declaration for each field. The marketplace uses the dictionary's where that fits."""
        described = {
            found["name"]: " ".join(found["text"].split())
            for found in _DESCRIBED.finditer(self._docstring)
        }
        for name in dict.fromkeys(capability.all_fields):
            entry = entry_of(name, capability.mapping)
            if entry.type or entry.unit:
                continue
            schema = self._schema(name, key := entry.path or name, capability)
            text = schema.pop("description", None) or described.get(key)
            text = text or f"The {name.replace('_', ' ')}."
            yield OwnField(name, text[: limits.DESCRIPTION_CHARS], schema)

    def _schema(self, name: str, key: str, capability: Capability) -> Schema:
        if name not in capability.all_outputs:
            return self._input_schema(key)
        given = type_hints.without_null(self._output_schema(name, key, capability))
        if name in capability.all_inputs:
            taken = self._input_schema(key)
            if given.get("type") and taken.get("type") not in (None, given["type"]):
                return {"anyOf": [taken, given]}
            return taken or given
        # The type allows an empty list, so that is an honest answer.
        return {"minItems": 0} | given if given.get("type") == "array" else given

    def _input_schema(self, name: str) -> Schema:
        schema = type_hints.without_null(type_hints.schema_of(self._hints.get(name, Any)))
        default = self._defaults.get(name)
        if default is not None and default is not _Parameter.empty:
            with suppress(TypeError):
                schema["default"] = type_hints.to_plain(default)
        return schema

    def _output_schema(self, name: str, key: str, capability: Capability) -> Schema:
        if self.parts is not None and not self.returns_one_value:
            return dict(self.parts[key].schema) if key in self.parts else {}
        if name == capability.streams:
            return {"type": "string"}
        if self.returns_one_value:
            return type_hints.schema_of(self._result, is_result=True)
        values = get_args(type_hints.bare(self._result))[1:]
        is_typed = len(values) == len(capability.all_outputs) == 1 and key == name
        return type_hints.schema_of(values[0], is_result=True) if is_typed else {}


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as fault:
        raise InvalidManifest(f"the handler's annotations cannot be read: {fault}.") from None
