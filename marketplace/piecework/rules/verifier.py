"""The verifier: checks that a result has the fields, schemas and checks that were promised."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from piecework.rules.dictionary import AnyFieldIndex, IndexedField
from piecework.rules.tolerance import has_its_type, repaired
from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import Mapping, MappingError
from piecework_schemas.validation import (
    TOO_COSTLY,
    Misfit,
    SchemaAndValue,
    first_misfit,
    unmet_demand,
)

_SLOWER_THAN_TEXT = 10


class Rejected(Exception):
    """Verification failed. `reason` reveals nothing of the result, but `diagnosis` may."""

    def __init__(self, reason: str, diagnosis: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        #: For the seller only.
        self.diagnosis = diagnosis or reason


def verify(
    data: dict[str, Any],
    capability: Capability,
    mapping: Mapping,
    dictionary: AnyFieldIndex,
    imported_by: str | None = None,
) -> dict[str, Any]:
    """The result's declared fields, under canonical names. It blocks, and raises `Rejected`.

    `imported_by` is the seller's account name, if the agent is an imported one.
    """
    dictionary = dictionary.for_capability(capability)
    output = declared_output(data, capability, mapping, dictionary, imported_by)
    misfit = first_misfit(dictionary.with_schemas(output.items()))
    if misfit and imported_by and misfit.cause == "schema":
        misfit = first_misfit(tolerate(output, capability, mapping, dictionary))
    require_fit(output, misfit)
    require_passed(failed_checks(output, capability.checks))
    return dictionary.with_former_names(output)


def tolerate(
    output: dict[str, Any], capability: Capability, mapping: Mapping, dictionary: AnyFieldIndex
) -> list[SchemaAndValue]:
    """Repairs an imported agent's output in place, and pairs it with the relaxed schemas.

    An optional excerpt of another type than was expected is left out, since the whole has it.
    """
    spare = mapping.excerpts().intersection(capability.optional_outputs)
    for name, value in list(output.items()):
        entry = dictionary[name]
        output[name] = repaired(value, entry.field.schema, is_own=entry.is_own)
        if name in spare and not has_its_type(output[name], entry.field.schema):
            del output[name]
    return [(dictionary[name].relaxed_schema, value) for name, value in output.items()]


def verify_state(state: object) -> None:
    if wire.is_too_deep(state) or len(wire.encode(state)) > limits.STATE_BYTES:
        raise Rejected(
            f"The conversation's state is over {limits.STATE_BYTES:,} bytes, "
            f"or nests more than {limits.NESTING_DEPTH} deep."
        )


def failed_checks(output: dict[str, Any], checks: dict[str, Check]) -> Iterator[str]:
    """A sentence for each check that fails. A check of a field that is not there passes."""
    names = [name for name in checks if name in output]
    return describe_failures(names, (unmet_demand(output[name], checks[name]) for name in names))


def is_searchable(value: object, condition: Check) -> bool:
    """Whether looking for a condition's words is within the limit."""
    if not (words := len(condition.contains) + len(condition.excludes)):
        return True
    chars = len(value) if isinstance(value, str) else _SLOWER_THAN_TEXT * len(wire.encode(value))
    return words * chars <= limits.CONDITION_CHARS


def describe_failures(names: list[str], demands: Iterable[str | None]) -> Iterator[str]:
    pairs = zip(names, demands, strict=True)
    return (f'"{name}" must {demand}.' for name, demand in pairs if demand)


def declared_output(
    data: dict[str, Any],
    capability: Capability,
    mapping: Mapping,
    dictionary: AnyFieldIndex,
    imported_by: str | None,
) -> dict[str, Any]:
    """The declared fields that have a value, which every required one must."""
    try:
        output = mapping.from_agent(data)
    except MappingError as fault:
        raise Rejected(str(fault)) from None
    true_blanks: Collection[str] = ()
    # Under a shared id, the contract decides what is empty, for every rival alike.
    if imported_by and capability.id.startswith(f"{imported_by}."):
        nulls = (name for name in mapping.nulls_in(data) if name in capability.outputs)
        output |= {n: [] for n in nulls if dictionary[n].field.schema.get("type") == "array"}
        true_blanks = _true_blanks(output, dictionary)
    for name in capability.outputs:
        if name not in output:
            raise Rejected(f'The result has no "{dictionary[name].name}".')
        if _is_empty(dictionary[name], output[name]) and name not in true_blanks:
            raise Rejected(f'The result\'s "{dictionary[name].name}" is empty.')
    for name in capability.optional_outputs:
        if _is_empty(dictionary[name], output.get(name)) and name not in true_blanks:
            output.pop(name, None)
    return output


def _true_blanks(output: dict[str, Any], dictionary: AnyFieldIndex) -> list[str]:
    """The blank values that are a part of an answer: a list of nothing, or any beside a value."""
    blanks = [name for name, value in output.items() if _is_blank(value)]
    says_something = len(blanks) < len(output) or [] in output.values()
    fitting = (name for name in blanks if dictionary[name].relaxed_schema.accepts(output[name]))
    return list(fitting) if says_something else []


def require_fit(output: dict[str, Any], misfit: Misfit | None) -> None:
    if not misfit:
        return
    if misfit.cause == "too_deep":
        raise Rejected(f"The result nests more than {limits.NESTING_DEPTH} deep.")
    if misfit.cause == "too_costly":
        raise Rejected(f"The result {TOO_COSTLY}.")
    where = f'The result\'s "{list(output)[misfit.index]}" does not fit its schema: '
    raise Rejected(where + misfit.discreet_fault, where + misfit.fault)


def require_passed(failures: Iterable[str]) -> None:
    for failure in failures:
        raise Rejected(f"The result breaks the agent's own check: {failure}")


def _is_empty(entry: IndexedField, value: object) -> bool:
    return value is None or (_is_blank(value) and not entry.schema.allows_empty)


def _is_blank(value: object) -> bool:
    return value in ("", [], {}) or (isinstance(value, str) and value.isspace())
