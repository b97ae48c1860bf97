"""Examples and cases: validating them against their capability, and matching results to them."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from piecework.rules.dictionary import AnyFieldIndex
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, did_you_mean
from piecework_schemas.manifests import Capability, Example

_SHOWN_CHARS = 70


def checked_example(example: Example, capability: Capability, dictionary: AnyFieldIndex) -> Example:
    """The example with canonical field names, as `capability` has. Raises `InvalidInput`."""
    dictionary = dictionary.for_capability(capability)
    dictionary.check_input(example.input)
    dictionary.check_input(example.output, "output")
    return named_example(example, capability, dictionary)


def named_example(example: Example, capability: Capability, dictionary: AnyFieldIndex) -> Example:
    """Like `checked_example`, if the values are already validated, as in a published manifest."""
    dictionary = dictionary.for_capability(capability)
    input = dictionary.in_own_names(example.input)
    output = dictionary.in_own_names(example.output, "output")
    checks = {
        (entry.name if (entry := dictionary.find(name)) else name): check
        for name, check in example.checks.items()
    }
    _require_among("input", input, capability.all_inputs, "take")
    _require_among("output", output, capability.all_outputs, "give")
    _require_among("checks", checks, capability.all_outputs, "give")
    for name in capability.inputs:
        if name not in input:
            raise InvalidInput(f'input: the capability needs "{name}". Add it.')
    return Example(input, output, checks)


def differences(output: dict[str, Any], example: Example) -> Iterator[str]:
    """A sentence for each expected value that is not there. The checks are left to the caller."""
    for name, expected in example.output.items():
        if (given := output.get(name)) != expected:
            yield f'"{name}" is {_shown(given)}, not {_shown(expected)}.'
    yield from (f'There is no "{name}".' for name in example.checks if name not in output)


def _shown(value: object) -> str:
    text = wire.encode(value).decode()
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS - 1]}…"


def _require_among(key: str, names: Iterable[str], declared: Collection[str], verb: str) -> None:
    for name in names:
        if name not in declared:
            way_out = did_you_mean(name, declared) or " Remove it."
            raise InvalidInput(f'{key}: the capability does not {verb} "{name}".{way_out}')
