"""A capability's entry in the manifest, from its decorator and its function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Required, TypedDict

from piecework.sdk.signatures import Signature
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.manifests import Capability
from piecework_schemas.mapping_entries import Entries, entry_of, path_of
from piecework_schemas.money import Money
from piecework_schemas.prices import Price


class Terms(TypedDict, total=False):
    """A capability's keys in a manifest. A `price` that is one amount is the base fee."""

    price: Required[str | Decimal | Money | Price | Mapping[str, Any]]
    description: str
    use_when: str
    not_for: str
    inputs: Sequence[str]
    optional_inputs: Sequence[str]
    outputs: Sequence[str]
    optional_outputs: Sequence[str]
    mapping: Mapping[str, str | Mapping[str, str]]
    requires: Sequence[str]
    effects: Sequence[str]
    undo: str
    timeout_seconds: float
    max_tool_calls: int
    checks: Mapping[str, Mapping[str, Any]]
    accepts_checks: bool
    memory: bool
    hire_budget: str | Decimal | Money
    examples: Sequence[Mapping[str, Any]]


def declare(
    capability_id: str, terms: Terms, function: Callable[..., Any], signature: Signature
) -> Capability:
    """What the decorator states wins over what the function implies."""
    entry: dict[str, Any] = {"id": capability_id, "description": inspect.getdoc(function)}
    mapping = wire.convert(terms.get("mapping", {}), Entries, InvalidManifest)
    field_names = {entry_of(name, mapping).path or name: name for name in mapping}
    if "inputs" not in terms:
        entry |= _fields("inputs", signature.inputs, field_names)
    if "outputs" not in terms:
        entry |= _fields("outputs", signature.outputs(), field_names)
    entry |= terms
    if "price" in terms and not isinstance(terms["price"], Price | Mapping):
        entry["price"] = {"base": terms["price"]}
    _require_complete(entry)
    capability = wire.convert(entry, Capability, InvalidManifest)
    _require_fed(signature, capability)
    return capability


def _fields(key: str, own: dict[str, bool], field_names: dict[str, str]) -> dict[str, list[str]]:
    named = {field_names.get(name, name): required for name, required in own.items()}
    return {
        key: [name for name, required in named.items() if required],
        f"optional_{key}": [name for name, required in named.items() if not required],
    }


def _require_complete(entry: dict[str, Any]) -> None:
    if not entry["description"]:
        raise InvalidManifest(
            "give the function a docstring. Customers read it as the description."
        )
    if not entry["outputs"]:
        raise InvalidManifest(
            'name what it gives, as in outputs=["summary"], or annotate its result with a '
            "dataclass, Struct or TypedDict that has a required field."
        )


def _require_fed(signature: Signature, capability: Capability) -> None:
    fed = {path_of(name, capability.mapping)[0] for name in capability.inputs}
    for name, required in signature.inputs.items():
        if required and name not in fed:
            raise InvalidManifest(
                f'the parameter "{name}" is not a required input. Add it, or give it a default.'
            )
