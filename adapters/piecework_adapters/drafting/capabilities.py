"""Turns an outline into a capability that can be published, or says why it cannot be."""

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField, Operation
from piecework_adapters.drafting import effects
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.edits import capability_of
from piecework_adapters.drafting.field_names import FieldNamer, foreign_fields
from piecework_adapters.drafting.names import revisions
from piecework_schemas import limits, wire
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.errors import InvalidManifest, InvalidRequest, quoted
from piecework_schemas.fields import FieldProposal, fingerprint
from piecework_schemas.imports import Outline, Role, Slot
from piecework_schemas.manifests import Capability
from piecework_schemas.validation import FieldSchema

_IF_READ_ONLY = "If it changes nothing, say so with --read-only."
_IF_OTHER_NAMES = "To say which of the agent's fields are the contract's, use --map NAME=FIELD."


class CapabilityResolver:
    def __init__(self, namer: FieldNamer, context: DraftContext) -> None:
        self._namer = namer
        self._context = context
        #: Each field that is not approved yet, as it is to be proposed.
        self.definitions: dict[str, FieldProposal] = {}
        self.warnings: list[str] = []
        self._schema_bytes = self._patterns = 0

    def resolve(self, outline: Outline, operation: Operation | None, own_id: str) -> Capability:
        """Adjusts the outline to fit.

        Raises InvalidManifest if the operation cannot be imported.
        """
        for role in outline.slots:
            self._resolve_fields(outline, role, operation)
            self._trim(outline, role)
        later_ids = list(revisions(outline.id, own_id))
        if not later_ids and (contract := self._context.contracts.get(outline.id)):
            _require_contract_outputs(outline, contract)
            effects.fit_to(contract, outline, operation)
        capability = capability_of(outline)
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
        slots = outline.slots[role]
        for place, slot in list(slots.items()):
            if slot.field in self._context.approved:
                continue
            if not (fault := self._define(slot.field, operation, foreign.get(slot.path))):
                continue
            remedy = f"To use another field, give --map {quoted(f'{slot.path}=FIELD')}."
            if _is_needed(slot, role, slots):
                raise InvalidManifest(f"{fault} {remedy}")
            del slots[place]
            self.warnings.append(f'"{outline.id}" goes without an {role}. {fault} {remedy}')

    def _define(
        self, name: str, operation: Operation | None, foreign: ForeignField | None
    ) -> str | None:
        """Adds the field to `definitions`, or returns the reason why it cannot be proposed."""
        if name in self.definitions:
            return None
        known = self._context.proposed.get(name) or self._namer.proposals.get(name)
        if known:
            definition = FieldProposal(name, known.description, known.schema, known.unit)
        elif operation and foreign:
            definition = self._namer.definition(name, operation, foreign)
        else:
            return f'"{name}" is not in the dictionary, and the agent has nothing at its path.'
        if not (fault := self._fault(definition)):
            self.definitions[name] = definition
        return fault

    def _fault(self, definition: FieldProposal) -> str | None:
        name, context = definition.name, self._context
        if name in context.proposed:
            return None
        if not context.is_free(name):
            return f'Another account has proposed "{name}".'
        rejected = context.rejected.get(name)
        if rejected and fingerprint(rejected.schema) == fingerprint(definition.schema):
            return f'The operator rejected "{name}": {quoted(rejected.reason or "", 200)}.'
        if not self._has_room_for(definition):
            return f'The draft has no room for the schema of "{name}". Import fewer operations.'
        try:
            FieldSchema(definition.schema)
        except ValueError as fault:
            return f'The schema of "{name}" cannot be used: {fault}.'
        return None

    def _has_room_for(self, definition: FieldProposal) -> bool:
        """Limits the total size: references let a small document have many large schemas."""
        if self._schema_bytes > limits.PROPOSED_SCHEMA_BYTES:
            return False
        written = wire.encode(definition.schema)
        patterns = written.count(b'"pattern"')
        self._schema_bytes += len(written)
        self._patterns += patterns
        return not patterns or self._patterns <= limits.PROPOSED_PATTERNS

    def _trim(self, outline: Outline, role: Role) -> None:
        slots = outline.slots[role]
        optional = [place for place, slot in slots.items() if not slot.required]
        if extra := optional[limits.FIELDS_PER_CAPABILITY :]:
            self.warnings.append(f'"{outline.id}" has no room for {len(extra)} optional {role}s.')
        for place in extra:
            del slots[place]


def _is_needed(slot: Slot, role: Role, slots: dict[str, Slot]) -> bool:
    """A call needs every required input, but a result needs only one required output."""
    return slot.required and (role == "input" or sum(s.required for s in slots.values()) == 1)


def _require_contract_outputs(outline: Outline, contract: ContractTerms) -> None:
    """Makes the contract's outputs required, as every listing that offers it must."""
    outputs = outline.slots["output"]
    for place, slot in outputs.items():
        if slot.field in contract.outputs:
            outputs[place] = replace(slot, required=True)
