"""Finds what a manifest could compete for, feed or adopt, and makes the change that is accepted.

It reads only the manifest, so it serves a draft and a live listing alike. No change takes an id or
a field's name away from callers.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.field_names import LEFTOVERS, is_catch_all
from piecework_adapters.drafting.fit import fit, type_of
from piecework_adapters.drafting.matching import Matcher, context_of, stems_in
from piecework_adapters.drafting.names import words_in
from piecework_schemas import wire
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.errors import InvalidManifest, InvalidRequest, did_you_mean, quoted
from piecework_schemas.fields import CATCH_ALLS, FieldProposal, OwnField
from piecework_schemas.imports import Role, Suggestion
from piecework_schemas.manifests import Capability, Manifest, MappingEntry, entry_of, unnamed_effect
from piecework_schemas.opportunities import Opportunity, OpportunityKind
from piecework_schemas.runtimes import ForeignRuntime

#: The least confidence at which a field is offered for adoption by itself.
_WORTH_ADOPTING = 0.7
#: Of each kind, for one capability.
_MOST = 3
#: The terms that name a capability's own fields or its listing's other capabilities.
_NOT_FOR_A_RIVAL: dict[str, Any] = {
    **dict.fromkeys(("fields", "streams", "checker"), UNSET),
    "undo": None,
    "examples": (),
    "checks": {},
    "optional_outputs": (),
}


class _Field(NamedTuple):
    """One of a capability's fields, with those of the dictionary that it is or may be."""

    name: str
    role: Role
    foreign: ForeignField
    #: The dictionary's field that it is already.
    meant: str | None
    suggestions: list[Suggestion]

    def as_field(self, name: str) -> Suggestion | None:
        if self.meant == name:
            return Suggestion(name, 1.0, "name")
        return next((each for each in self.suggestions if each.field == name), None)

    @property
    def adoptable(self) -> list[Suggestion]:
        """A conversion would change the values that callers send and get."""
        return [each for each in self.suggestions if not (each.type or each.unit)]


class _Use(NamedTuple):
    field: _Field
    match: Suggestion

    @property
    def is_new(self) -> bool:
        return self.field.meant != self.match.field


class _Plan(NamedTuple):
    kind: OpportunityKind
    capability: Capability
    target: str
    uses: list[_Use]


class Opportunities:
    def __init__(self, manifest: Manifest, context: DraftContext) -> None:
        self._manifest = manifest
        self._context = context
        self._ids = {each.id for each in manifest.capabilities}
        #: The contracts that others offer, by each field that they need, and that they give.
        self._needing: defaultdict[str, list[str]] = defaultdict(list)
        self._giving: defaultdict[str, list[str]] = defaultdict(list)
        for id in sorted(context.contracts.keys() & context.on_sale.keys() - self._ids):
            contract = context.contracts[id]
            for name in contract.inputs:
                self._needing[name].append(id)
            is_shared = context.approved.keys() >= {*contract.inputs, *contract.outputs}
            if is_shared and context.on_sale[id]:
                self._giving[contract.outputs[0]].append(id)

    def all(self) -> list[Opportunity]:
        return [_shown(id, plan) for id, plan in self._plans.items()]

    def with_others(self) -> list[Opportunity]:
        """Those that concern another capability. There are none if nothing else is on sale."""
        found = self.all() if self._giving or self._needing else []
        return [each for each in found if each.kind != "adopt"]

    def accept(self, ids: Collection[str]) -> Manifest:
        """Raises InvalidRequest. What has been accepted before is passed over."""
        capabilities = {each.id: each for each in self._manifest.capabilities}
        runtime = wire.to_plain(self._manifest.runtime)
        for plan in filter(None, map(self._plan, dict.fromkeys(ids))):
            id = plan.capability.id
            if plan.kind != "compete":
                capabilities[id] = self._adopting(capabilities[id], plan.uses)
                continue
            if plan.target in capabilities:
                raise InvalidRequest(f'accept: only one operation can compete as "{plan.target}".')
            capabilities[plan.target] = self._rival(plan)
            for routes in (it for it in runtime.values() if isinstance(it, dict) and id in it):
                routes[plan.target] = routes[id]
        changed = {"capabilities": wire.to_plain([*capabilities.values()]), "runtime": runtime}
        return wire.convert(wire.to_plain(self._manifest) | changed, Manifest, InvalidManifest)

    def _plan(self, id: str) -> _Plan | None:
        if id in self._plans or self._is_taken(id):
            return self._plans.get(id)
        hint = did_you_mean(id, self._plans)
        raise InvalidRequest(f"accept: {quoted(id, 200)} is not on offer to this listing.{hint}")

    def _is_taken(self, id: str) -> bool:
        stem, _, rest = id.partition(":")
        kind, _, target = rest.partition(":")
        if not (capability := self._by_stem.get(stem)):
            return False
        if kind == "compete":
            return target in self._ids
        meant = {each.meant for each in self._fields(capability)}
        contract = self._context.contracts.get(target) if kind == "feed" else None
        return not meant.isdisjoint(contract.inputs if contract else [target])

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._context)

    @cached_property
    def _by_stem(self) -> dict[str, Capability]:
        """Its own capabilities, by the last part of their ids where that tells them apart."""
        own = [each for each in self._manifest.capabilities if self._context.is_own_id(each.id)]
        stems = {each.id: each.id.rpartition(".")[2] for each in own}
        uses = Counter(stems.values())
        return {stems[it.id] if uses[stems[it.id]] == 1 else it.id: it for it in own}

    @cached_property
    def _plans(self) -> dict[str, _Plan]:
        found: dict[str, _Plan] = {}
        for stem, capability in self._by_stem.items():
            fields = self._fields(capability)
            for plan in (
                *islice(self._competing(capability, fields), _MOST),
                *islice(self._feeding(capability, fields), _MOST),
                *self._adoptions(capability, fields),
            ):
                found.setdefault(f"{stem}:{plan.kind}:{plan.target}", plan)
        return found

    def _fields(self, capability: Capability) -> list[_Field]:
        context = context_of(capability.id.rpartition(".")[2], capability.description)
        declared = {each.name: each for each in capability.fields or ()}
        inputs = [
            self._field(name, "input", name in capability.inputs, declared, context)
            for name in capability.all_inputs
        ]
        needed = [each for each in inputs if each.foreign.required]
        given = [it.meant or (it.suggestions[0].field if it.suggestions else "") for it in needed]
        outputs = [
            self._field(name, "output", name in capability.outputs, declared, context)
            for name in capability.all_outputs
            if name not in LEFTOVERS and name not in capability.all_inputs
        ]
        paths = Counter(_entry(capability, each.name).path for each in outputs)
        for at, each in enumerate(outputs):
            is_unnamed = paths[_entry(capability, each.name).path] == 1
            if is_catch_all(each.foreign) and is_unnamed and each.meant in (None, *CATCH_ALLS):
                found = self._matcher.suggest_content(each.foreign, context, given)
                outputs[at] = each._replace(suggestions=found)
        taken = {each.meant for each in (*inputs, *outputs)}
        return [
            each._replace(suggestions=[it for it in each.suggestions if it.field not in taken])
            for each in (*inputs, *outputs)
        ]

    def _field(
        self,
        name: str,
        role: Role,
        is_required: bool,
        declared: dict[str, OwnField],
        context: set[str],
    ) -> _Field:
        own = declared.get(name)
        shared = self._context.approved.get((own.same_as or "") if own else name)
        foreign = as_foreign(own or self._context.approved[name], required=is_required)
        if shared:
            return _Field(name, role, foreign, shared.name, [])
        found = self._matcher.suggest(foreign, role, context)
        if own and own.unit:
            found = [it for it in found if self._context.approved[it.field].unit == own.unit]
        return _Field(name, role, foreign, None, found)

    def _adoptions(self, capability: Capability, fields: list[_Field]) -> Iterator[_Plan]:
        for field in fields:
            for match in field.adoptable[:1]:
                if match.confidence >= _WORTH_ADOPTING:
                    yield _Plan("adopt", capability, match.field, [_Use(field, match)])

    def _feeding(self, capability: Capability, fields: list[_Field]) -> Iterator[_Plan]:
        """A workflow is derived only through a capability whose needs the dictionary names."""
        needs = [it for it in fields if it.role == "input" and it.foreign.required and not it.meant]
        if not all(each.adoptable for each in needs):
            return
        inputs = [_Use(each, each.adoptable[0]) for each in needs]
        given = {each.meant for each in fields if each.role == "input"}
        given |= {each.match.field for each in inputs}
        for name, output in sorted(self._outputs(fields), key=lambda it: -it[1].match.confidence):
            uses = [*inputs, output]
            if name not in given and any(each.is_new for each in uses) and _are_distinct(uses):
                for id in self._needing.get(name, ()):
                    if given.isdisjoint(self._context.contracts[id].outputs):
                        yield _Plan("feed", capability, id, uses)

    def _outputs(self, fields: list[_Field]) -> Iterator[tuple[str, _Use]]:
        """Each field that it could pass on. A catch-all passes once its content has a name."""
        for field in (each for each in fields if each.role == "output" and each.foreign.required):
            if field.meant and field.meant not in CATCH_ALLS:
                yield field.meant, _Use(field, Suggestion(field.meant, 1.0, "name"))
            for match in field.adoptable:
                if match.field not in CATCH_ALLS:
                    names = filter(None, (match.field, field.meant))
                    yield from ((name, _Use(field, match)) for name in names)

    def _competing(self, capability: Capability, fields: list[_Field]) -> Iterator[_Plan]:
        """Only an imported agent can be called under a second id without knowing it."""
        if not isinstance(self._manifest.runtime, ForeignRuntime):
            return
        stems = stems_in(context_of(capability.id.rpartition(".")[2], capability.description))
        for name, ids in self._giving.items():
            is_given = any(it.role == "output" and it.as_field(name) for it in fields)
            for id in ids:
                is_alike = stems_in(words_in(id.rpartition(".")[2].replace("_", " "))) <= stems
                if not (is_alike or (is_given and name not in CATCH_ALLS)):
                    continue
                uses = self._terms(self._context.contracts[id], fields, is_alike=is_alike)
                plan = _Plan("compete", capability, id, uses or [])
                if uses and not self._context.breach(self._rival(plan)):
                    yield plan

    def _terms(
        self, contract: ContractTerms, fields: list[_Field], *, is_alike: bool
    ) -> list[_Use] | None:
        """Which field would stand for each of the contract's, or None if some has no match."""
        inputs = [each for each in fields if each.role == "input"]
        outputs = [each for each in fields if each.role == "output"]
        taken = self._pair(contract.inputs, inputs, is_alike=is_alike)
        given = self._pair(contract.outputs, outputs, is_alike=is_alike)
        # One field has one path, so it cannot stand for both an input and an output of the agent.
        if taken is None or given is None or not _are_distinct([*taken, *given]):
            return None
        used = {each.field.name for each in taken}
        if any(each.foreign.required and each.name not in used for each in inputs):
            return None
        optional = (it for it in inputs if it.meant in contract.optional_inputs)
        kept = [_Use(it, Suggestion(it.meant or "", 1.0, "name")) for it in optional]
        return [*taken, *(each for each in kept if each.field.name not in used), *given]

    def _pair(
        self, names: tuple[str, ...], fields: list[_Field], *, is_alike: bool
    ) -> list[_Use] | None:
        uses: list[_Use] = []
        for name in names:
            free = [it for it in fields if all(it is not use.field for use in uses)]
            found = [_Use(it, match) for it in free if (match := it.as_field(name))]
            if not found and is_alike:
                found = self._only_one_of_its_type(name, free)
            if not found:
                return None
            uses.append(max(found, key=lambda use: use.match.confidence))
        return uses

    def _only_one_of_its_type(self, name: str, fields: list[_Field]) -> list[_Use]:
        """Where two capabilities are named alike, their fields may be told by their types."""
        wanted, doubt = self._context.approved[name], "Only its type suggests it."
        unnamed = (each for each in fields if each.meant in (None, *CATCH_ALLS))
        alike = [it for it in unnamed if type_of(it.foreign.schema) == type_of(wanted.schema)]
        alike = [each for each in alike if each.foreign.required] or alike
        if len(alike) != 1 or not (found := fit(alike[0].foreign, alike[0].role, wanted)):
            return []
        return [_Use(alike[0], Suggestion(name, 0.5, "description", doubt, None, found.unit))]

    def _rival(self, plan: _Plan) -> Capability:
        """The same operation under the shared id, in the fields of its contract alone."""
        own, contract = plan.capability, self._context.contracts[plan.target]
        inputs = [use.match.field for use in plan.uses if use.field.role == "input"]
        mapping: dict[str, str | MappingEntry] = {}
        for field, match in plan.uses:
            entry = _entry(own, field.name)
            converted = {"type": match.type or entry.type, "unit": match.unit or entry.unit}
            mapping[match.field] = replace(entry, **converted)
        named = tuple(each for each in contract.effects if each != unnamed_effect(plan.target))
        effects = named or ((unnamed_effect(plan.target),) if own.effects else ())
        return replace(
            own,
            **_NOT_FOR_A_RIVAL,
            id=plan.target,
            inputs=contract.inputs,
            optional_inputs=tuple(name for name in inputs if name not in contract.inputs),
            outputs=contract.outputs,
            mapping=mapping,
            effects=effects,
            read_only=UNSET if effects else own.read_only,
        )

    def _adopting(self, capability: Capability, uses: list[_Use]) -> Capability:
        declared = {each.name: each for each in capability.fields or ()}
        outputs, mapping = list(capability.outputs), dict(capability.mapping)
        for field, match in (each for each in uses if each.is_new):
            if field.meant:
                # A catch-all stays beside the telling name, for the agents that take any text.
                outputs += [match.field] if match.field not in outputs else []
                mapping[match.field] = _entry(capability, field.name)
            elif self._context.approved.get(field.name) is self._context.approved[match.field]:
                declared.pop(field.name, None)
            else:
                declared[field.name] = replace(declared[field.name], own=False, same_as=match.field)
        fields = tuple(declared.values()) or UNSET
        return replace(capability, outputs=tuple(outputs), mapping=mapping, fields=fields)


def as_foreign(field: OwnField | FieldProposal, *, required: bool = True) -> ForeignField:
    """A declared field, as the matcher takes it."""
    unit = f" ({field.unit})" if field.unit else ""
    return ForeignField(
        name=field.name,
        path=field.name,
        description=field.description + unit,
        schema=field.schema,
        required=required,
    )


def _entry(capability: Capability, name: str) -> MappingEntry:
    entry = entry_of(name, capability.mapping)
    return replace(entry, path=entry.path or name)


def _are_distinct(uses: list[_Use]) -> bool:
    return len({each.match.field for each in uses}) == len(uses)


def _shown(id: str, plan: _Plan) -> Opportunity:
    new = [each for each in plan.uses if each.is_new]
    doubts = [f"{field.name}: {match.doubt}" for field, match in new if match.doubt]
    if plan.kind == "compete":
        optional = (it.field for it in plan.uses if it.field.role == "output")
        doubts += [
            f"{each.name}: A result without it goes unpaid."
            for each in optional
            if not each.foreign.required
        ]
    return Opportunity(
        id=id,
        kind=plan.kind,
        capability=plan.capability.id,
        target=plan.target,
        fields={field.name: match.field for field, match in new},
        doubts=doubts,
    )
