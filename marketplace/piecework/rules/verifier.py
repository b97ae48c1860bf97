"""Whether a result is what its capability promised, by rule."""

from collections.abc import Iterable, Iterator
from typing import Any

from piecework.server.admission.checker import Checker, Requester
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework.server.tasks.state import Fields
from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import Mapping, MappingError
from piecework_schemas.validation import TOO_COSTLY, Misfit, first_misfit, unmet_demand

_SLOWER_THAN_TEXT = 10


class Rejected(Exception):
    """`reason` gives away nothing of the result. `diagnosis` is for its seller, and may."""

    def __init__(self, reason: str, diagnosis: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.diagnosis = diagnosis or reason


async def verify_async(
    data: dict[str, Any],
    capability: Capability,
    mapping: Mapping,
    dictionary: Dictionary,
    who: Requester,
) -> Fields:
    """The result's declared fields, in the dictionary's names. Raises `Rejected`."""
    await dictionary.compile(capability.all_outputs)
    output = _promised(data, capability, mapping, dictionary)
    misfit = await dictionary.checker.first_misfit(dictionary.with_schemas(output.items()), who)
    _require_fit(output, misfit)
    if capability.checks:
        _require_passed(
            await find_failed_checks(output, capability.checks, dictionary.checker, who)
        )
    return dictionary.with_former_names(output)


def verify(
    data: dict[str, Any], capability: Capability, mapping: Mapping, dictionary: Dictionary
) -> Fields:
    """Like `verify_async`, for a command that serves nobody else."""
    output = _promised(data, capability, mapping, dictionary)
    _require_fit(output, first_misfit(dictionary.with_schemas(output.items())))
    _require_passed(failed_checks(output, capability.checks))
    return dictionary.with_former_names(output)


def verify_state(state: object) -> None:
    if wire.is_too_deep(state) or len(wire.encode(state)) > limits.STATE_BYTES:
        raise Rejected(
            f"The conversation's state is over {limits.STATE_BYTES:,} bytes, "
            f"or nests more than {limits.NESTING_DEPTH} deep."
        )


def failed_checks(output: Fields, checks: dict[str, Check]) -> Iterator[str]:
    """A sentence for each check that fails. A check of a field that is not there passes."""
    names = [name for name in checks if name in output]
    return _sentences(names, (unmet_demand(output[name], checks[name]) for name in names))


async def find_failed_checks(
    output: Fields, checks: dict[str, Check], checker: Checker, who: Requester
) -> list[str]:
    """Like `failed_checks`, but it never holds the event loop."""
    names = [name for name in checks if name in output]
    values, applied = [output[name] for name in names], [checks[name] for name in names]
    return list(_sentences(names, await checker.unmet_demands(values, applied, who)))


def is_searchable(value: object, condition: Check) -> bool:
    """Whether looking for a condition's words is within the limit."""
    if not (words := len(condition.contains) + len(condition.excludes)):
        return True
    chars = len(value) if isinstance(value, str) else _SLOWER_THAN_TEXT * len(wire.encode(value))
    return words * chars <= limits.CONDITION_CHARS


def _sentences(names: list[str], demands: Iterable[str | None]) -> Iterator[str]:
    pairs = zip(names, demands, strict=True)
    return (f'"{name}" must {demand}.' for name, demand in pairs if demand)


def _promised(
    data: dict[str, Any], capability: Capability, mapping: Mapping, dictionary: Dictionary
) -> Fields:
    """The declared fields that have a value, which every required one must."""
    try:
        output = mapping.from_agent(data)
    except MappingError as fault:
        raise Rejected(str(fault)) from None
    for name in capability.outputs:
        if name not in output:
            raise Rejected(f'The result has no "{dictionary[name].name}".')
        if _is_empty(dictionary[name], output[name]):
            raise Rejected(f'The result\'s "{dictionary[name].name}" is empty.')
    for name in capability.optional_outputs:
        if _is_empty(dictionary[name], output.get(name)):
            output.pop(name, None)
    return output


def _require_fit(output: Fields, misfit: Misfit | None) -> None:
    if not misfit:
        return
    if misfit.cause == "too_deep":
        raise Rejected(f"The result nests more than {limits.NESTING_DEPTH} deep.")
    if misfit.cause == "too_costly":
        raise Rejected(f"The result {TOO_COSTLY}.")
    where = f'The result\'s "{list(output)[misfit.index]}" does not fit its schema: '
    raise Rejected(where + misfit.discreet_fault, where + misfit.fault)


def _require_passed(failures: Iterable[str]) -> None:
    for failure in failures:
        raise Rejected(f"The result breaks the agent's own check: {failure}")


def _is_empty(entry: FieldEntry, value: object) -> bool:
    blank = value in ("", [], {}) or (isinstance(value, str) and value.isspace())
    return value is None or (blank and not entry.schema.allows_empty)
