"""The API's structs as the OpenAPI document's JSON Schemas."""

from collections.abc import Collection
from typing import Any

from msgspec import json

from piecework_schemas import fields, imports, payouts, refunds, topups
from piecework_schemas.money import Money
from piecework_schemas.names import PYTHONS_END

Json = dict[str, Any]

_FOLDER = "#/components/schemas/"
#: Public names for the structs whose own names clash, or say too little outside their modules.
_NAMES = {
    fields.Rejection: "FieldRejection",
    refunds.Rejection: "ContestRejection",
    imports.Difference: "ImportDifference",
    topups.Difference: "StripeDifference",
    fields.Import: "DictionaryImport",
    payouts.Run: "PayoutRun",
    payouts.RunLine: "PayoutRunLine",
    payouts.RunRequest: "PayoutRunRequest",
}


def components_of(kinds: Collection[Any]) -> tuple[dict[Any, Json], Json]:
    """The schema that stands for each kind, and by name those that they refer to."""
    every = [*kinds, *_NAMES]
    references, schemas = json.schema_components(
        every, schema_hook=_money, ref_template=_FOLDER + "{name}"
    )
    by_kind = dict(zip(every, references, strict=True))
    renamed = {by_kind[kind]["$ref"].removeprefix(_FOLDER): name for kind, name in _NAMES.items()}
    names = {given: _public_name(given, renamed) for given in schemas}
    named = {
        name: _published(schemas[given], names) | {"title": name} for given, name in names.items()
    }
    return _published(by_kind, names), dict(sorted(named.items()))


def _public_name(given: str, renamed: dict[str, str]) -> str:
    if given.startswith("Page_"):
        return _public_name(given.removeprefix("Page_").removesuffix("_"), renamed) + "Page"
    return renamed.get(given, given)


def _published(part: Any, names: dict[str, str]) -> Any:
    """With the public names, and with patterns that need no look-ahead, which many clients lack."""
    if isinstance(part, dict):
        return {key: _published(each, names) for key, each in part.items()}
    if isinstance(part, list):
        return [_published(each, names) for each in part]
    if isinstance(part, str) and part.startswith(_FOLDER):
        return _FOLDER + names[part.removeprefix(_FOLDER)]
    return part.replace(PYTHONS_END, "$") if isinstance(part, str) else part


def _money(kind: type) -> Json:
    if kind is Money:
        pattern = r"^-?[0-9]+(\.[0-9]{1,6})?$"
        return {"type": "string", "format": "decimal", "pattern": pattern, "examples": ["0.100000"]}
    raise NotImplementedError(kind)
