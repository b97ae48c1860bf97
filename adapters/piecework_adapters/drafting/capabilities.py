"""Turns an outline into a capability that can be published, or says why it cannot be."""

from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors.agents import Operation
from piecework_adapters.drafting import effects
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.edits import capability_of, used_fields
from piecework_adapters.drafting.field_names import FieldLocation, FieldNamer, foreign_fields
from piecework_adapters.drafting.names import revisions
from piecework_schemas import limits, wire
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.errors import InvalidManifest, InvalidRequest, quoted
from piecework_schemas.fields import OwnField, allows_null
from piecework_schemas.imports import Outline, Role, Slot
from piecework_schemas.manifests import Capability, entry_of
from piecework_schemas.validation import FieldSchema

_IF_READ_ONLY = "If it changes nothing, say so with --read-only."
_IF_OTHER_NAMES = "To say which of the agent's fields are the contract's, use --map NAME=FIELD."


class CapabilityResolver:
    def __init__(self, namer: FieldNamer, context: DraftContext) -> None:
        self._namer = namer
        self._context = context
        self.warnings: list[str] = []
        #: By the identity of a schema, which readers share, why it cannot be used.
        self._faults: dict[int, tuple[object, str | None]] = {}
        self._schema_bytes = self._patterns = 0

    def resolve(self, outline: Outline, operation: Operation | None, own_id: str) -> Capability:
        """Adjusts the outline to fit.

        Raises InvalidManifest if the operation cannot be imported.
        """
        if not self._context.is_own_id(outline.id):
            _use_dictionary_names(outline)
        for role in outline.slots:
            self._resolve_fields(outline, role, operation)
            self._trim(outline, role)
        later_ids = list(revisions(outline.id, own_id))
        is_bound = not (later_ids or used_fields(outline))
        if is_bound and (contract := self._context.contracts.get(outline.id)):
            _require_contract_outputs(outline, contract)
            effects.fit_to(contract, outline, operation)
        capability = capability_of(outline)
        if operation:
            _mark_nullable_inputs(capability, outline, operation)
        for id in (outline.id, *later_ids):
            capability.id = id
            if not (breach := self._context.breach(capability)):
                return self._under(capability, outline)
        remedy = _IF_READ_ONLY if str(breach).startswith("effects") else _IF_OTHER_NAMES
        raise InvalidRequest(
            f'The operation cannot be offered as "{outline.id}": {breach}. {remedy}'
        )

    def _under(self, capability: Capability, outline: Outline) -> Capability:
        if capability.id != outline.id:
            self.warnings.append(
                f'The contract of "{outline.id}" does not fit the operation as it is now, '
                f'so it is offered as "{capability.id}".'
            )
            outline.id = capability.id
        return capability

    def _resolve_fields(self, outline: Outline, role: Role, operation: Operation | None) -> None:
        foreign = foreign_fields(operation)[role] if operation else {}
        slots, may_have_own = outline.slots[role], self._context.is_own_id(outline.id)
        for place, slot in list(slots.items()):
            name, at_path = slot.field, foreign.get(slot.path)
            if name not in outline.fields and name in self._context.approved:
                continue
            if name not in outline.fields and operation and at_path:
                location = FieldLocation(operation, role, at_path)
                outline.fields[name] = self._namer.definition(name, location)
            fault = self._fault(name, outline.fields.get(name)) if may_have_own else None
            if may_have_own and not fault:
                continue
            remedy = f"To use another field, give --map {quoted(f'{slot.path}=FIELD')}."
            fault = fault or f'A shared id cannot have the field "{name}" of its own.'
            if _is_needed(slot, role, slots):
                refusal = InvalidManifest if may_have_own else InvalidRequest
                raise refusal(f"{fault} {remedy}")
            del slots[place]
            self.warnings.append(f'"{outline.id}" goes without an {role}. {fault} {remedy}')

    def _fault(self, name: str, field: OwnField | None) -> str | None:
        if not field:
            return f'"{name}" is not in the dictionary, and the agent has nothing at its path.'
        if not self._has_room_for(field):
            return f'The draft has no room for the schema of "{name}". Import fewer operations.'
        if id(field.schema) not in self._faults:
            self._faults[id(field.schema)] = field.schema, _schema_fault(field.schema)
        fault = self._faults[id(field.schema)][1]
        return fault and f'The schema of "{name}" cannot be used: {fault}.'

    def _has_room_for(self, field: OwnField) -> bool:
        """Limits the total size: references let a small document have many large schemas."""
        if self._schema_bytes > limits.OWN_FIELD_BYTES:
            return False
        written = wire.encode(field)
        patterns = written.count(b'"pattern')
        self._schema_bytes += len(written)
        self._patterns += patterns
        is_small = self._schema_bytes <= limits.OWN_FIELD_BYTES
        return is_small and (not patterns or self._patterns <= limits.OWN_FIELD_PATTERNS)

    def keep_former_names(self, outline: Outline, before: Outline, *, is_live: bool) -> None:
        """Where a field has become one of the dictionary's, callers may still use its old name."""
        if not self._context.is_own_id(outline.id):
            return
        in_use = {slot.field for slots in outline.slots.values() for slot in slots.values()}
        for role, slots in before.slots.items():
            for place, old in slots.items():
                new = outline.slots[role].get(place)
                if new and new.field != old.field and old.field not in in_use:
                    is_kept = self._keep_name(outline, old, new, before)
                    if is_live and not is_kept:
                        self.warnings.append(
                            f'Callers of "{outline.id}" must now use "{new.field}" in place of '
                            f'"{old.field}".'
                        )

    def _keep_name(self, outline: Outline, old: Slot, new: Slot, before: Outline) -> bool:
        approved = self._context.approved
        former = before.fields.get(old.field) or approved.get(old.field)
        field = None if new.field in outline.fields else approved.get(new.field)
        if not former or former is field:
            return True
        if not field or (old.type, old.unit) != (new.type, new.unit):
            return False
        # The other field may have been chosen because this one's schema was refused.
        if isinstance(former, OwnField) and not former.same_as and self._fault(old.field, former):
            return False
        older = (each for each in before.fields.values() if each.same_as == old.field)
        # The dictionary's other names for a field need no declaration.
        for each in (each for each in (former, *older) if approved.get(each.name) is not field):
            outline.fields[each.name] = OwnField(
                each.name, each.description, each.schema, same_as=new.field
            )
        return True

    def _trim(self, outline: Outline, role: Role) -> None:
        slots = outline.slots[role]
        optional = [place for place, slot in slots.items() if not slot.required]
        if extra := optional[limits.FIELDS_PER_CAPABILITY :]:
            self.warnings.append(f'"{outline.id}" has no room for {len(extra)} optional {role}s.')
        for place in extra:
            del slots[place]


def _mark_nullable_inputs(capability: Capability, outline: Outline, operation: Operation) -> None:
    """An own field's schema says that it may be null. For a matched field, the mapping must."""
    paths = {field.path for field in operation.inputs if allows_null(field.schema)}
    for slot in outline.slots["input"].values():
        declared = outline.fields.get(slot.field)
        if slot.path in paths and (not declared or declared.same_as):
            entry = entry_of(slot.field, capability.mapping)
            capability.mapping[slot.field] = replace(entry, nullable=True)


def _use_dictionary_names(outline: Outline) -> None:
    """Rivals are called alike, so a shared id has no other names for the dictionary's fields."""
    meant = {name: field.same_as for name, field in outline.fields.items() if field.same_as}
    outline.fields = {name: it for name, it in outline.fields.items() if name not in meant}
    for slots in outline.slots.values():
        slots |= {at: replace(it, field=meant.get(it.field, it.field)) for at, it in slots.items()}


def _schema_fault(schema: dict[str, Any]) -> str | None:
    try:
        FieldSchema(schema)
    except ValueError as fault:
        return str(fault)
    return None


def _is_needed(slot: Slot, role: Role, slots: dict[str, Slot]) -> bool:
    """A call needs every required input, but a result needs only one required output."""
    return slot.required and (role == "input" or sum(s.required for s in slots.values()) == 1)


def _require_contract_outputs(outline: Outline, contract: ContractTerms) -> None:
    """Makes the contract's outputs required, as every listing that offers it must."""
    outputs = outline.slots["output"]
    for place, slot in outputs.items():
        if slot.field in contract.outputs:
            outputs[place] = replace(slot, required=True)
