"""The named schemas of the OpenAPI document, in a form from which generators make true types.

msgspec describes a struct as it is read, where a key with a default is optional. In an answer that
key is always there, unless the struct omits defaults. A struct that is both sent and received, and
differs between the two, has a second schema for answers, whose name ends in `Output`.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, get_origin

from msgspec import NODEFAULT, inspect, json

from piecework_adapters.gateways.backend import rewritten
from piecework_schemas import fields, imports, payouts, refunds, topups
from piecework_schemas.money import Money
from piecework_schemas.names import PYTHONS_END

Json = dict[str, Any]

#: `default` would make an optional key required in the types of openapi-typescript.
DEFAULT = "x-default"
_PREFIX = "#/components/schemas/"
#: Public names for the structs whose own names clash, or say too little outside their modules.
_PUBLIC_NAMES = {
    fields.Rejection: "FieldRejection",
    refunds.Rejection: "ContestRejection",
    imports.Difference: "ImportDifference",
    topups.Difference: "StripeDifference",
    fields.Import: "DictionaryImport",
    payouts.Run: "PayoutRun",
    payouts.RunLine: "PayoutRunLine",
    payouts.RunRequest: "PayoutRunRequest",
}
_EMPTY_FACTORIES = (list, dict, set, bytearray)


class NamedSchemas(NamedTuple):
    #: By type, the schema of a request's body and of an answer's.
    sent: dict[Any, Json]
    received: dict[Any, Json]
    named: Json


def named_schemas(sent: Collection[Any], received: Collection[Any]) -> NamedSchemas:
    in_requests, in_answers = _structs_in(sent), _structs_in(received)
    by_kind, schemas = _components([*sent, *received, *in_requests, *in_answers])
    names = {name: name for name in schemas}
    written = {_name_in(by_kind[kind]): _always_written(each) for kind, each in in_answers.items()}
    shared = written.keys() & {_name_in(by_kind[kind]) for kind in in_requests}
    as_answers = {name: _requiring(schemas[name], keys) for name, keys in written.items()}
    answer_names = names | {
        name: f"{name}Output" for name in _differing(shared, schemas, as_answers)
    }
    named = schemas | {
        answer_names[name]: _published(schema, answer_names) for name, schema in as_answers.items()
    }
    return NamedSchemas(
        by_kind,
        _published(by_kind, answer_names),
        {name: named[name] | {"title": name} for name in sorted(named)},
    )


def _structs_in(kinds: Iterable[Any]) -> dict[Any, inspect.StructType]:
    found: dict[Any, inspect.StructType] = {}
    pending = list(inspect.multi_type_info(kinds))
    for each in pending:
        if not isinstance(each, inspect.StructType):
            pending += _types_within(each)
        elif each.cls not in found:
            found[each.cls] = each
            pending += (field.type for field in each.fields)
    return found


def _types_within(kind: inspect.Type) -> Iterable[inspect.Type]:
    match kind:
        case inspect.UnionType(types=several) | inspect.TupleType(item_types=several):
            return several
        case inspect.Metadata(type=one) | inspect.CollectionType(item_type=one):
            return [one]
        case inspect.DictType(value_type=one):
            return [one]
    return []


def _always_written(struct: inspect.StructType) -> list[str]:
    """msgspec omits only a constant default or an empty collection, and always an unset value."""
    omits_defaults = (get_origin(struct.cls) or struct.cls).__struct_config__.omit_defaults

    def is_written(field: inspect.Field) -> bool:
        if field.default is not NODEFAULT or field.default_factory in _EMPTY_FACTORIES:
            return not omits_defaults
        return field.required or field.default_factory is not NODEFAULT

    return [field.encode_name for field in struct.fields if is_written(field)]


def _requiring(schema: Json, keys: list[str]) -> Json:
    if "properties" not in schema:
        return schema
    return schema | {"required": list(dict.fromkeys([*schema.get("required", ()), *keys]))}


def _differing(shared: set[str], as_requests: Json, as_answers: Json) -> set[str]:
    """Those that differ themselves, and those that contain one that does."""
    differing: set[str] = set()
    more = {name for name in shared if as_requests[name] != as_answers[name]}
    while more:
        differing |= more
        more = {name for name in shared - differing if more & set(_names_in(as_answers[name]))}
    return differing


def _name_in(reference: Json) -> str:
    return next(_names_in(reference))


def _names_in(part: object) -> Iterator[str]:
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _names_in(each)
    elif isinstance(part, str) and part.startswith(_PREFIX):
        yield part.removeprefix(_PREFIX)


def _components(kinds: list[Any]) -> tuple[dict[Any, Json], Json]:
    """The schema of each type, and the named schemas that those refer to."""
    references, schemas = json.schema_components(
        kinds, schema_hook=_money, ref_template=_PREFIX + "{name}"
    )
    by_kind = dict(zip(kinds, references, strict=True))
    renamed = {_name_in(by_kind[kind]): name for kind, name in _PUBLIC_NAMES.items()}
    names = {given: _public_name(given, renamed) for given in schemas}
    named = {name: _published(schemas[given], names) for given, name in names.items()}
    return _explicit(_published(by_kind, names)), _explicit(named)


def _public_name(given: str, renamed: dict[str, str]) -> str:
    if given.startswith("Page_"):
        return _public_name(given.removeprefix("Page_").removesuffix("_"), renamed) + "Page"
    return renamed.get(given, given)


def _published(part: Any, names: dict[str, str]) -> Any:
    """With these names, and with patterns that need no look-ahead, which many clients lack."""
    if isinstance(part, dict):
        return {key: _published(each, names) for key, each in part.items()}
    if isinstance(part, list):
        return [_published(each, names) for each in part]
    if isinstance(part, str) and part.startswith(_PREFIX):
        return _PREFIX + names[part.removeprefix(_PREFIX)]
    return part.replace(PYTHONS_END, "$") if isinstance(part, str) else part


def _explicit(schemas: dict[Any, Json]) -> dict[Any, Json]:
    return {key: rewritten(schema, _for_generators) for key, schema in schemas.items()}


def _for_generators(schema: Json) -> Json:
    """Generators take an object that names no properties for one that may have none."""
    plain = {DEFAULT if key == "default" else key: value for key, value in schema.items()}
    is_free_form = schema.get("type") == "object" and "properties" not in schema
    return {"additionalProperties": True} | plain if is_free_form else plain


def _money(kind: type) -> Json:
    if kind is Money:
        pattern = r"^-?[0-9]+(\.[0-9]{1,6})?$"
        return {"type": "string", "format": "decimal", "pattern": pattern, "examples": ["0.100000"]}
    raise NotImplementedError(kind)
