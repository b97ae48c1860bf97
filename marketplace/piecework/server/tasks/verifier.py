"""Whether a result is what its capability promised, by rule."""

from collections.abc import Iterator
from typing import Any

from piecework.server.market.dictionary import Dictionary, Entry
from piecework.server.tasks.state import Fields
from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.errors import quoted
from piecework_schemas.field_schemas import TOO_COSTLY
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import Mapping, MappingError

_SLOWER_THAN_TEXT = 10


class Rejected(Exception):
    """`reason` gives away nothing of the result. `diagnosis` is for its seller, and may."""

    def __init__(self, reason: str, diagnosis: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.diagnosis = diagnosis or reason


def verify(
    data: dict[str, Any], capability: Capability, mapping: Mapping, dictionary: Dictionary
) -> Fields:
    """The result's declared fields, in the dictionary's names. Raises `Rejected`."""
    try:
        output = mapping.from_agent(data)
    except MappingError as fault:
        raise Rejected(str(fault)) from None
    if wire.is_too_deep(output):
        raise Rejected(f"The result nests more than {limits.NESTING_DEPTH} deep.")
    if len(output) > 1 and not dictionary.can_check([output]):
        raise Rejected(f"The result {TOO_COSTLY}.")
    for name in capability.outputs:
        _require(dictionary[name], output.get(name))
    for name in capability.optional_outputs:
        if _is_empty(dictionary[name], output.get(name)):
            output.pop(name, None)
        else:
            _require(dictionary[name], output[name])
    for failure in failed_checks(output, capability.checks):
        raise Rejected(f"The result breaks the agent's own check: {failure}")
    return dictionary.with_former_names(output)


def verify_state(state: object) -> None:
    if wire.is_too_deep(state) or len(wire.encode(state)) > limits.STATE_BYTES:
        raise Rejected(
            f"The conversation's state is over {limits.STATE_BYTES:,} bytes, "
            f"or nests more than {limits.NESTING_DEPTH} deep."
        )


def failed_checks(output: Fields, checks: dict[str, Check]) -> Iterator[str]:
    """A sentence for each check that fails. A check of a field that is not there passes."""
    for name, check in checks.items():
        if name in output and (demand := unmet_demand(output[name], check)):
            yield f'"{name}" must {demand}.'


def unmet_demand(value: object, check: Check) -> str | None:
    """What the check asks for and the value lacks, in words that come from the check alone."""
    return _unmet_range(value, check) or _unmet_length(value, check) or _unmet_words(value, check)


def is_searchable(value: object, condition: Check) -> bool:
    """Whether looking for a condition's words is within the limit."""
    if not (words := len(condition.contains) + len(condition.excludes)):
        return True
    chars = len(value) if isinstance(value, str) else _SLOWER_THAN_TEXT * len(wire.encode(value))
    return words * chars <= limits.CONDITION_CHARS


def _require(entry: Entry, value: object) -> None:
    if value is None:
        raise Rejected(f'The result has no "{entry.name}".')
    if _is_empty(entry, value):
        raise Rejected(f'The result\'s "{entry.name}" is empty.')
    if not entry.schema.accepts(value):
        where = f'The result\'s "{entry.name}" does not fit its schema: '
        raise Rejected(
            where + entry.schema.discreet_fault(value), where + entry.schema.fault(value)
        )


def _is_empty(entry: Entry, value: object) -> bool:
    blank = value in ("", [], {}) or (isinstance(value, str) and value.isspace())
    return value is None or (blank and not entry.schema.allows_empty)


def _unmet_range(value: object, check: Check) -> str | None:
    number = value if isinstance(value, int | float) and not isinstance(value, bool) else None
    if check.min is not None and (number is None or number < check.min):
        return f"be a number of at least {check.min:.15g}"
    if check.max is not None and (number is None or number > check.max):
        return f"be a number of at most {check.max:.15g}"
    return None


def _unmet_length(value: object, check: Check) -> str | None:
    length = len(value) if isinstance(value, str | list | dict) else None
    if check.min_length is not None and (length is None or length < check.min_length):
        return f"have a length of at least {check.min_length}"
    if check.max_length is not None and (length is None or length > check.max_length):
        return f"have a length of at most {check.max_length}"
    return None


def _unmet_words(value: object, check: Check) -> str | None:
    if not (check.contains or check.excludes):
        return None
    text = " ".join(_texts(value, [])).casefold()
    if absent := next((word for word in check.contains if word.casefold() not in text), None):
        return f"contain {quoted(absent)}"
    if any(word.casefold() in text for word in check.excludes):
        return "contain none of the excluded words"
    return None


def _texts(value: object, found: list[str]) -> list[str]:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            _texts(inner, found)
    elif value is not None:
        found.append(str(value))
    return found
