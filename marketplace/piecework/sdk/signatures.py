"""What a function's parameters and result type say about its capability."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from msgspec import inspect as types

from piecework.sdk.context import Context
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest

_Parameter = inspect.Parameter
_RECORDS = (types.DataclassType, types.StructType, types.TypedDictType)


class Signature:
    """A handler's parameters, sorted into fields and contexts, and its result's fields."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._hints = _type_hints(function)
        self.contexts: list[str] = []
        self.takes_any_field = False
        #: Each name, and whether it is required.
        self.inputs: dict[str, bool] = {}
        for parameter in inspect.signature(function).parameters.values():
            self._add(parameter)

    def _add(self, parameter: _Parameter) -> None:
        hint = self._hints.get(parameter.name)
        if parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL):
            raise InvalidManifest(f'fields are passed by name, which "{parameter}" does not allow.')
        if parameter.kind is _Parameter.VAR_KEYWORD:
            self.takes_any_field = True
        elif Context in (hint, *get_args(hint)):
            self.contexts.append(parameter.name)
        else:
            self.inputs[parameter.name] = parameter.default is _Parameter.empty

    def outputs(self) -> dict[str, bool]:
        """Each field of a typed result, and whether it is required."""
        result = _bare(types.type_info(self._hints.get("return", Any)))
        if not isinstance(result, _RECORDS):
            return {}
        return {
            field.encode_name: field.required and not _allows_none(field.type)
            for field in result.fields
        }

    def arguments(self, input: dict[str, Any], context: Context) -> dict[str, Any]:
        """The keyword arguments for one call, each of the type that its parameter names."""
        arguments = dict(input) if self.takes_any_field else {}
        for name in self.inputs.keys() & input.keys():
            hint, value = self._hints.get(name, Any), input[name]
            arguments[name] = value if hint in (Any, type(value)) else wire.convert(value, hint)
        for name in self.contexts:
            arguments[name] = context
        return arguments


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function)
    except (NameError, TypeError) as fault:
        raise InvalidManifest(f"the handler's annotations cannot be read: {fault}.") from None


def _bare(kind: types.Type) -> types.Type:
    return kind.type if isinstance(kind, types.Metadata) else kind


def _allows_none(kind: types.Type) -> bool:
    bare = _bare(kind)
    return isinstance(bare, types.UnionType) and bare.includes_none
