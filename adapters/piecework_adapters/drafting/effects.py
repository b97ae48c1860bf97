"""The effects of an imported operation: what its source says, and what its publisher declares.

A step with effects is never sent twice, so an operation has them unless somebody says otherwise.
"""

from typing import Any

from piecework_adapters.connectors.agents import Operation
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.imports import Outline
from piecework_schemas.manifests import unnamed_effect


def described(operation: Operation, id: str, *, is_evident: bool) -> dict[str, Any]:
    """A capability's terms. `is_evident` says that its route shows that it only reads."""
    if operation.effects != "none":
        return {"effects": [unnamed_effect(id)]}
    return {} if is_evident else {"read_only": True}


def declare_none(outline: Outline) -> None:
    outline.terms = outline.terms | {"effects": [], "read_only": True}


def reconcile(merged: Outline, base: Outline | None, edited: Outline, fresh: Outline) -> None:
    """Completes a merge of the publisher's edits, which treats the two keys as unrelated."""
    terms = merged.terms
    if terms["effects"] and terms.get("read_only"):
        if edited.terms.get("read_only"):
            declare_none(merged)
        else:
            declare(merged, terms["effects"])
    elif fresh.terms["effects"] and not (terms["effects"] or terms.get("read_only")):
        # Deleting the effects that an import wrote declares that there are none.
        if base and base.terms["effects"] and "read_only" not in edited.terms:
            declare_none(merged)
        else:
            declare(merged, fresh.terms["effects"])


def fit_to(contract: ContractTerms, outline: Outline, operation: Operation | None) -> None:
    """Gives the outline the contract's effects, but never drops those it is known to have."""
    unnamed = [unnamed_effect(outline.id)]
    if contract.effects:
        if not (outline.terms.get("read_only") and list(contract.effects) == unnamed):
            declare(outline, list(contract.effects))
    elif outline.terms["effects"] and operation and operation.effects == "unknown":
        declare(outline, unnamed)


def declare(outline: Outline, effects: list[str]) -> None:
    others = {key: value for key, value in outline.terms.items() if key != "read_only"}
    outline.terms = others | {"effects": effects}
