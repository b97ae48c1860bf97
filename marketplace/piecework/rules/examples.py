"""Validating a manifest's examples against the dictionary and their capability."""

from collections.abc import Collection, Iterable

from piecework.rules.dictionary import AnyFieldIndex
from piecework_schemas.errors import InvalidInput, did_you_mean
from piecework_schemas.manifests import Capability, Example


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


def _require_among(key: str, names: Iterable[str], declared: Collection[str], verb: str) -> None:
    for name in names:
        if name not in declared:
            way_out = did_you_mean(name, declared) or " Remove it."
            raise InvalidInput(f'{key}: the capability does not {verb} "{name}".{way_out}')
