"""The API's structs as JSON Schemas. A key is described by the `#:` comment above it."""

import re
import sys
from collections.abc import Collection, Iterator
from functools import cache
from inspect import getsource
from typing import Any, get_origin

from msgspec import inspect, json

from piecework_schemas.money import Money
from piecework_schemas.names import PYTHONS_END

Json = dict[str, Any]

_FOLDER = "#/components/schemas/"
#: For structs whose own names clash, or say too little outside their modules.
_NAMES = {
    "piecework_schemas.fields.Rejection": "FieldRejection",
    "piecework_schemas.refunds.Rejection": "ContestRejection",
    "piecework_schemas.imports.Difference": "ImportDifference",
    "piecework_schemas.topups.Difference": "StripeDifference",
    "Import": "DictionaryImport",
    "Run": "PayoutRun",
    "RunLine": "PayoutRunLine",
    "RunRequest": "PayoutRunRequest",
}
_CLASS = re.compile(r"^class (\w+).*\n((?:[ )].*\n|\n)*)", re.MULTILINE)
_REMARKED_KEY = re.compile(r"((?:^    #: .*\n)+)    (\w+):", re.MULTILINE)


def components_of(kinds: Collection[Any]) -> tuple[dict[Any, Json], Json]:
    """The schema that stands for each kind, and by name those that they refer to."""
    structs = _structs_within(kinds)
    every = [*kinds, *structs]
    references, schemas = json.schema_components(
        every, schema_hook=_money, ref_template=_FOLDER + "{name}"
    )
    by_kind = dict(zip(every, references, strict=True))
    for kind, struct in structs.items():
        _describe_keys(schemas[by_kind[kind]["$ref"].removeprefix(_FOLDER)], struct)
    named = {
        _name(name): _published(each) | {"title": _name(name)} for name, each in schemas.items()
    }
    return _published(by_kind), dict(sorted(named.items()))


def _structs_within(kinds: Collection[Any]) -> dict[Any, inspect.StructType]:
    structs = {}
    pending = list(inspect.multi_type_info(kinds))
    while pending:
        match pending.pop():
            case inspect.StructType() as struct if struct.cls not in structs:
                structs[struct.cls] = struct
                pending.extend(field.type for field in struct.fields)
            case inspect.UnionType(types=types) | inspect.TupleType(item_types=types):
                pending.extend(types)
            case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
                pending.append(inner)
            case inspect.Metadata(type=inner):
                pending.append(inner)
    return structs


def _describe_keys(schema: Json, struct: inspect.StructType) -> None:
    remarks: dict[str, str] = {}
    for base in reversed((get_origin(struct.cls) or struct.cls).__mro__):
        if base.__module__.startswith("piecework"):
            remarks.update(_remarks(_classes_in(base.__module__).get(base.__name__, "")))
    for field in struct.fields:
        if field.name in remarks:
            key = schema["properties"][field.encode_name]
            schema["properties"][field.encode_name] = key | {"description": remarks[field.name]}


@cache
def _classes_in(module: str) -> dict[str, str]:
    return dict(_CLASS.findall(getsource(sys.modules[module])))


def _remarks(body: str) -> Iterator[tuple[str, str]]:
    for comment, key in _REMARKED_KEY.findall(body):
        yield key, " ".join(comment.replace("#:", "").split())


def _name(given: str) -> str:
    if given.startswith("Page_"):
        return _name(given.removeprefix("Page_").removesuffix("_")) + "Page"
    return _NAMES.get(given, given)


def _published(part: Any) -> Any:
    """With our names, and with patterns that need no look-ahead, which many clients lack."""
    if isinstance(part, dict):
        return {key: _published(each) for key, each in part.items()}
    if isinstance(part, list):
        return [_published(each) for each in part]
    if isinstance(part, str) and part.startswith(_FOLDER):
        return _FOLDER + _name(part.removeprefix(_FOLDER))
    return part.replace(PYTHONS_END, "$") if isinstance(part, str) else part


def _money(kind: type) -> Json:
    if kind is Money:
        pattern = r"^-?[0-9]+(\.[0-9]{1,6})?$"
        return {"type": "string", "format": "decimal", "pattern": pattern, "examples": ["0.100000"]}
    raise NotImplementedError(kind)
