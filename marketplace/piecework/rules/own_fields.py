"""A seller's own fields: which of those that a manifest declares are its own, and which of its
capabilities' fields cannot be used.

A manifest is resolved once, when it is published. From then on each capability lists exactly its
own fields, so a later change to the dictionary cannot change what a version means.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from piecework.rules.dictionary import AnyFieldIndex, IndexedField
from piecework_schemas import limits, wire
from piecework_schemas.documents.schema_coercion import types_of
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.fields import OwnField, extra_rule
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.validation import FieldSchema

FIELD_LISTS = ("inputs", "optional_inputs", "outputs", "optional_outputs")
_NUMBERS = {"integer", "number"}
#: The rules that make a text a code.
_FORMS = frozenset({"pattern", "enum", "format"})
_SHORT_DEFAULT_CHARS = 200


class Resolved(NamedTuple):
    manifest: Manifest
    #: Each as `path: cause`. The manifest can be used only if there are none.
    problems: list[str]
    #: The capabilities whose fields are all known, by their index.
    usable: dict[int, Capability]


class FieldResolver(NamedTuple):
    dictionary: AnyFieldIndex
    account: str
    #: Whether a capability id is the account's alone, so that it may have own fields.
    is_own_id: Callable[[str], bool]
    #: The listing's version before. A field that was its own there stays so.
    earlier: Manifest | None = None

    def resolve(self, manifest: Manifest) -> Resolved:
        earlier = self.earlier.capabilities if self.earlier else ()
        kept = {each.id: each.own_names for each in earlier}
        kept_anywhere = frozenset[str]().union(*kept.values())
        shared = {each.id: set(each.all_fields) - each.own_names for each in earlier}
        for_all = {each.name: each for each in manifest.fields or ()}
        capabilities, unusable = [], set()
        problems: dict[str, str] = {}
        for index, capability in enumerate(manifest.capabilities):
            declared = for_all | {each.name: each for each in capability.fields or ()}
            new = set(capability.all_inputs).difference(shared.get(capability.id, ()))
            namesakes = {
                name for name in new & declared.keys() if self._is_namesake(declared[name])
            }
            stays_own, own = kept.get(capability.id, kept_anywhere) | namesakes, []
            for key, name in _names_in(capability, declared):
                try:
                    own.append(self._own(capability, name, declared.get(name), name in stays_own))
                except ValueError as fault:
                    problems.setdefault(str(fault), f"capabilities[{index}].{key}: {fault}")
                    unusable.add(index)
            fields = tuple({each.name: each for each in own if each}.values())
            capabilities.append(replace(capability, fields=fields or UNSET))
        resolved = replace(manifest, fields=UNSET, capabilities=tuple(capabilities))
        usable = {index: each for index, each in enumerate(capabilities) if index not in unusable}
        return Resolved(resolved, list(problems.values()), usable)

    def as_in(self, published: Manifest, manifest: Manifest) -> Manifest:
        """`manifest` as it would have been resolved when `published` was, to compare the two."""
        ids = {each.id for each in published.capabilities if each.fields}
        as_then = self._replace(
            earlier=published, is_own_id=lambda each: each in ids or self.is_own_id(each)
        )
        return as_then.resolve(manifest).manifest

    def _is_namesake(self, field: OwnField) -> bool:
        """Whether it is any text under a plain word for which the dictionary has only codes.

        Whoever writes `language: str` may well mean "French", unless the default is "en".
        """
        if "_" in field.name or not (approved := self.dictionary.find(field.name)):
            return False
        is_any_text = "string" in types_of(field.schema) and _FORMS.isdisjoint(field.schema)
        if not is_any_text or _FORMS.isdisjoint(approved.field.schema):
            return False
        return not (_has_short_default(field) and approved.schema.accepts(field.schema["default"]))

    def _own(
        self, capability: Capability, name: str, field: OwnField | None, stays_own: bool
    ) -> OwnField | None:
        """The declaration to keep, or None for the dictionary's field. Raises ValueError."""
        approved, is_own_id = self.dictionary.find(name), self.is_own_id(capability.id)
        if field and field.same_as:
            return self._same_as(field, field.same_as, capability)
        if not (approved or (field and is_own_id)):
            raise ValueError(self._unknown(name, capability, is_declared=field is not None))
        if not field:
            return None
        if is_own_id and (field.own or stays_own or not approved):
            return field
        if field.own:
            raise ValueError(f'"{name}" cannot be your own. {self._shared_id(capability)}')
        if approved and not is_own_id:
            _require_same_type(field, approved)
        elif approved and (reason := misfit(field, approved)):
            raise ValueError(
                f'"{name}" is in the dictionary with another meaning: {reason}. To keep yours, '
                f'set own: true on it (in Python, own_fields=["{name}"]), or rename it. To use '
                f'the dictionary\'s, set same_as: {name} (same_as={{"{name}": "{name}"}}).'
            )
        return None

    def _same_as(self, field: OwnField, name: str, capability: Capability) -> OwnField | None:
        if not (approved := self.dictionary.find(name)):
            raise ValueError(f"same_as: {self.dictionary.explain_unknown(name)}")
        if field.name in capability.all_fields and field.name not in capability.mapping:
            _require_same_type(field, approved)
        if self.dictionary.find(field.name) is approved:
            return None
        if not self.is_own_id(capability.id):
            raise ValueError(f'"{field.name}" needs a mapping. {self._shared_id(capability)}')
        return field

    def _unknown(self, name: str, capability: Capability, *, is_declared: bool) -> str:
        cause = self.dictionary.explain_unknown(name)
        if self.is_own_id(capability.id):
            return f"{cause}. Or declare it under fields, which needs no approval."
        if not is_declared:
            return cause
        # The advice may end with a command or a line to copy, so it comes last.
        problem, _, advice = cause.partition(". ")
        return f"{problem.rstrip('.')}. {self._shared_id(capability)} {advice}".rstrip()

    def _shared_id(self, capability: Capability) -> str:
        return (
            f'"{capability.id}" is a shared id, which uses the dictionary\'s fields only. With '
            f'the id "{self.account}.{capability.id.rpartition(".")[2]}", it can have its own.'
        )


def _names_in(capability: Capability, declared: dict[str, OwnField]) -> Iterator[tuple[str, str]]:
    """Each field with the list that has it, and then the other names that callers may use."""
    for key in FIELD_LISTS:
        yield from ((key, name) for name in getattr(capability, key))
    used = set(capability.all_fields)
    for name, field in declared.items():
        if field.same_as in used and name not in used:
            yield "fields", name


def misfit(field: OwnField, approved: IndexedField) -> str | None:
    """A declaration fits the dictionary's field if it says nothing that the field does not."""
    if field.unit not in (None, approved.field.unit):
        return f"its unit is {approved.field.unit or 'none'}, and yours is {field.unit}"
    if rule := extra_rule(field.schema, approved.field.schema):
        return f"it does not have your rule {rule}"
    if _has_short_default(field) and not approved.schema.accepts(field.schema["default"]):
        return f"it does not allow your default {wire.encode(field.schema['default']).decode()}"
    return None


def _has_short_default(field: OwnField) -> bool:
    default = field.schema.get("default")
    return bool(default) and len(wire.encode(default)) <= _SHORT_DEFAULT_CHARS


def _require_same_type(field: OwnField, approved: IndexedField) -> None:
    ours, theirs = (types_of(each) - {"null"} for each in (field.schema, approved.field.schema))
    if ours and theirs and not (ours & theirs or (ours & _NUMBERS and theirs & _NUMBERS)):
        raise ValueError(
            f'"{field.name}" has the type {" or ".join(sorted(ours))}, and the dictionary\'s '
            f'"{approved.name}" has the type {" or ".join(sorted(theirs))}. Use another field.'
        )
    if field.unit not in (None, approved.field.unit):
        raise ValueError(
            f'"{field.name}" is in {field.unit}, and the dictionary\'s "{approved.name}" is not. '
            "Convert it with a mapping."
        )


def declarations(manifest: Manifest) -> Iterator[tuple[str, OwnField]]:
    """Each field that a manifest declares, with its path."""
    for index, field in enumerate(manifest.fields or ()):
        yield f"fields[{index}]", field
    for number, capability in enumerate(manifest.capabilities):
        for index, field in enumerate(capability.fields or ()):
            yield f"capabilities[{number}].fields[{index}]", field


def require_usable_schemas(manifest: Manifest) -> None:
    """It blocks while the schemas compile, so a server has its `Checker` do this."""
    require_small(manifest)
    problems = []
    for where, field in declarations(manifest):
        try:
            FieldSchema(field.schema)
        except ValueError as fault:
            problems.append(f'{where}.schema: "{field.name}": {fault}')
    refuse(problems)


def require_small(manifest: Manifest) -> None:
    """Every process holds every listing's fields, and compiles those that are used."""
    encoded = {id(field): wire.encode(field) for _, field in declarations(manifest)}
    for_all = {each.name: len(encoded[id(each)]) for each in manifest.fields or ()}
    size = sum(
        sum(for_all.get(name, 0) for name in capability.all_fields)
        + sum(len(encoded[id(each)]) for each in capability.fields or ())
        for capability in manifest.capabilities
    )
    if size > limits.OWN_FIELD_BYTES:
        raise InvalidManifest(
            f"fields: counted for each capability that uses them, they have {size:,} bytes, and "
            f"may have {limits.OWN_FIELD_BYTES:,}. Split the agent into several listings."
        )
    if sum(each.count(b'"pattern') for each in encoded.values()) > limits.OWN_FIELD_PATTERNS:
        raise InvalidManifest(
            f"fields: they may have {limits.OWN_FIELD_PATTERNS:,} patterns in all. Use fewer."
        )


def refuse(problems: list[str]) -> None:
    """Names all of a manifest's problems at once, one a line."""
    shown, more = problems[: limits.PROBLEMS_NAMED], len(problems) - limits.PROBLEMS_NAMED
    if problems:
        raise InvalidManifest("\n".join([*shown, *([f"And {more} more."] if more > 0 else [])]))
