"""The field dictionary's entries and changes, and the test of whether two fields are equivalent."""

from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, json

from piecework_schemas import limits
from piecework_schemas.names import FieldName, Label, Prose, Slug

#: "own" is a seller's own field, which is not in the dictionary.
FieldStatus = Literal["proposed", "approved", "rejected", "deprecated", "own"]
FieldAction = Literal[
    "proposed",
    "rejected",
    "displaced",
    "approved",
    "imported",
    "amended",
    "deprecated",
]
#: The SDK knows by these words that a manifest has only to wait.
NOT_YET_APPROVED = "is proposed, but the operator has not approved it yet"
#: Fields whose names say nothing of what is in them. Imports put undescribed answers there.
CATCH_ALLS = frozenset(
    {"text", "texts", "message", "reply", "response_body", "function_result", "attachment_files"}
)
Likeness = Literal["name", "alias", "meaning", "type"]
_Aliases = Annotated[tuple[FieldName, ...], Meta(max_length=limits.ALIASES_PER_FIELD)]
_ANNOTATIONS = {"title", "description", "$comment", "examples", "default", "deprecated"}
_DATA = {"const", "enum", "dependentRequired"}
_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
_LEAST_SIZES = {"minLength", "minItems", "minProperties"}
_SHOWN_RULE_CHARS = 80
_UNORDERED = {"type", "required", "enum", "allOf", "anyOf", "oneOf"}


class FieldProposal(Struct, frozen=True, forbid_unknown_fields=True):
    """A name for one kind of value, with the JSON Schema that its values must fit."""

    name: FieldName
    description: Prose
    schema: dict[str, Any]
    unit: Annotated[
        Slug | None,
        Meta(
            description='What a number counts, such as "kg" or "s". The unit "currency" marks '
            "money."
        ),
    ] = None
    aliases: _Aliases = ()


class Field(FieldProposal, frozen=True, forbid_unknown_fields=False):
    """A field as the dictionary holds it."""

    status: FieldStatus = "proposed"
    reason: Annotated[str | None, Meta(description="Why it was rejected or deprecated.")] = None
    replaced_by: Annotated[
        str | None, Meta(description="The field that a deprecated one's names now stand for.")
    ] = None


class OwnField(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A field that a manifest declares. It belongs to that version, and needs no approval."""

    name: Annotated[FieldName, Meta(description="As `inputs` and `outputs` name it.")]
    description: Annotated[Prose, Meta(description="What its value means, for customers.")]
    schema: Annotated[dict[str, Any], Meta(description="The JSON Schema of its values.")]
    unit: Annotated[Slug | None, Meta(description="The unit of a number.")] = None
    own: Annotated[
        bool, Meta(description="Keeps it the seller's own although the dictionary has its name.")
    ] = False
    same_as: Annotated[
        FieldName | None,
        Meta(description="The dictionary's field to use in its place. Callers may use both names."),
    ] = None

    def __post_init__(self) -> None:
        if self.own and self.same_as:
            raise ValueError("own and same_as contradict each other. Delete one of the two")


class NearDuplicate(Struct, frozen=True):
    """A field that may already mean what a proposal does."""

    name: str
    description: str
    status: FieldStatus
    alike_in: tuple[Likeness, ...]


class Proposal(Field, frozen=True, kw_only=True):
    """A proposed field, with what its reviewer should know."""

    proposed_by: str
    proposed_at: datetime
    digest: Annotated[
        str, Meta(description="Give it with the approval, to approve no other definition.")
    ] = ""
    near_duplicates: Annotated[list[NearDuplicate], Meta(description="The likeliest first.")]


class Rejection(Struct, frozen=True, forbid_unknown_fields=True):
    """Why a proposal is refused, for its proposer."""

    reason: Prose


class Amendment(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A new description for an approved field, aliases to add to it, or both."""

    description: Prose | None = None
    aliases: _Aliases = ()


class Deprecation(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The field to use instead. It has an equivalent schema and the same unit."""

    replaced_by: FieldName
    reason: Label | None = None


class FieldEvent(Struct, frozen=True):
    """One entry of a field's audit trail."""

    id: str
    action: FieldAction
    by: Annotated[
        str | None,
        Meta(
            description="The account that acted. A proposer is not told whose proposal displaced "
            "theirs."
        ),
    ]
    at: datetime
    field: Annotated[Field, Meta(description="The field as this left it.")]


class FieldUse(Struct, frozen=True):
    """A listing's capability that takes or gives a field."""

    agent: str
    capability: str
    role: Literal["consumes", "produces"]
    optional: bool


class FiledField(FieldProposal, frozen=True, omit_defaults=True):
    """An approved or a deprecated field in a dictionary file."""

    replaced_by: FieldName | None = None
    reason: Label | None = None


class DictionaryFile(Struct, frozen=True, forbid_unknown_fields=True):
    """A dictionary as it is exported and imported."""

    fields: list[FiledField]


class Import(Struct, frozen=True):
    """The names of the fields that a file changed or, in a dry run, would change."""

    dry_run: bool
    added: list[str]
    amended: list[str]
    deprecated: list[str]


def digest_of(field: FieldProposal) -> str:
    """A short hash of all of a definition, by which a reviewer says which one they read."""
    definition = [getattr(field, key) for key in FieldProposal.__struct_fields__]
    return sha256(_canonical_json(definition)).hexdigest()[:20]


def difference(one: FieldProposal, other: FieldProposal) -> str | None:
    """Why the two fields are not equivalent: "unit", "schema", or None if they are."""
    if one.unit != other.unit:
        return "unit"
    return None if fingerprint(one.schema) == fingerprint(other.schema) else "schema"


def extra_rule(declared: object, approved: object) -> str | None:
    """A rule of the `declared` schema that `approved` lacks, as `keyword: value`."""
    ours = _without_null(_rules(approved))
    for key, value in _without_null(_rules(declared)).items():
        if key == "items" and isinstance(value, dict):
            if inner := extra_rule(value, ours.get(key)):
                return f"items.{inner}"
        elif key == "properties" and isinstance(value, dict):
            for name, schema in value.items():
                if inner := extra_rule(schema, ours.get(key, {}).get(name)):
                    return f"properties.{name}.{inner}"
        elif key in _LEAST_SIZES and value == 0:
            continue
        elif _canonical_json(value) != _canonical_json(ours.get(key)):
            shown = value[0] if key == "type" and len(value) == 1 else value
            return f"{key}: {json.encode(shown).decode()[:_SHOWN_RULE_CHARS]}"
    return None


def _without_null(rules: object) -> dict[str, Any]:
    """A null counts as no value, so whether a schema allows one is no rule."""
    if not isinstance(rules, dict):
        return {}
    types = [kind for kind in rules.get("type", ()) if kind != "null"]
    return rules | {"type": types} if types else rules


def allows_null(schema: dict[str, Any]) -> bool:
    declared = schema.get("type", "null")
    branches = schema.get("anyOf") or schema.get("oneOf")
    return (
        "null" in declared
        and None in schema.get("enum", [schema.get("const")])
        and schema.keys().isdisjoint({"allOf", "not", "$ref"})
        and (not branches or any(isinstance(each, dict) and allows_null(each) for each in branches))
    )


def fingerprint(schema: dict[str, Any]) -> bytes:
    """The same for schemas that differ only in annotations and order."""
    return _canonical_json(_rules(schema))


def _rules(schema: Any) -> Any:
    """A schema without its annotations, and with its unordered lists sorted."""
    if isinstance(schema, list):
        return [_rules(each) for each in schema]
    if not isinstance(schema, dict):
        return int(schema) if isinstance(schema, float) and schema.is_integer() else schema
    return {key: _rule(key, value) for key, value in schema.items() if key not in _ANNOTATIONS}


def _rule(key: str, value: Any) -> Any:
    if key in _NAMED_SCHEMAS and isinstance(value, dict):
        return {name: _rules(schema) for name, schema in value.items()}
    value = value if key in _DATA else _rules(value)
    if key in _UNORDERED:
        return sorted(value, key=_canonical_json) if isinstance(value, list) else [value]
    return value


def _canonical_json(value: object) -> bytes:
    """Values are compared as JSON, because `True == 1` in Python."""
    return json.encode(value, order="sorted")
