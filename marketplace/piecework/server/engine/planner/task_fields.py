"""What the names in one task mean, where some of its steps have a seller's own fields.

One name may mean different things to different steps, and even to two listings of one capability.
So each value is checked for every offer that could be given it.
"""

from collections.abc import Collection, Mapping, Sequence

from piecework.rules.dictionary import IndexedField
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.tasks.state import Fields, PlannedStep, Source
from piecework_routing.offers import Offer
from piecework_schemas.errors import InvalidInput
from piecework_schemas.workflows import INPUT, WorkflowStep

#: A step's capability, and the listing and version that it is pinned to.
StepKey = tuple[str, str | None, str | None]


def key_of(step: WorkflowStep) -> StepKey:
    return step.capability, step.agent, step.version


class TaskFields:
    def __init__(
        self,
        dictionary: Dictionary,
        account_id: str,
        offers: Mapping[StepKey, Collection[Offer]],
        steps: Sequence[WorkflowStep],
    ) -> None:
        """`offers` has all the offers of those steps for which any offer has own fields."""
        self.dictionary = dictionary
        #: Every field that any of the steps has.
        self.all = dictionary
        self._account_id = account_id
        self._offers = offers
        self._by_step: dict[StepKey, Dictionary] = {}
        #: The names that some step takes as its own. In the task's input they stay as given.
        self._own_inputs: set[str] = set()
        self._accepted: set[tuple[IndexedField, str]] = set()
        if offers:
            self._add_own_fields()
            self._add_bound_names(steps)

    def of(self, step: WorkflowStep) -> Dictionary:
        return self._by_step.get(key_of(step), self.dictionary)

    def name_in_input(self, name: str) -> str | None:
        if name in self._own_inputs:
            return name
        return entry.name if (entry := self.dictionary.find(name)) else None

    async def checked_input(self, input: Fields, *, was_checked: bool) -> Fields:
        """Checks the dictionary's fields. `refusing` checks the others, once steps are wired."""
        if not self._offers:
            return await self._checked(input, was_checked)
        shared = {name: value for name, value in input.items() if name not in self._own_inputs}
        for name in (name for name in shared if not self.dictionary.find(name)):
            cause = f'no step takes "{name}".' if self.all.find(name) else None
            raise InvalidInput(f"input: {cause or self.all.explain_unknown(name)}")
        own = {k: value for k, value in input.items() if k not in shared and value is not None}
        checked = await self._checked(shared, was_checked)
        return self.nulls_in(input) | checked | own

    async def _checked(self, input: Fields, was_checked: bool) -> Fields:
        if was_checked:
            return self.dictionary.in_own_names(input)
        return await self.dictionary.checked_input(input, self._account_id)

    def nulls_in(self, input: Fields) -> Fields:
        """The nulls that some offer takes as values. Any other null counts as not given."""
        given = {self.name_in_input(name) for name, value in input.items() if value is None}
        offers = (offer for each in self._offers.values() for offer in each) if given else ()
        taken = {name for offer in offers for name in offer.capability.nullable_inputs}
        entries = ((name, self.all.find(name)) for name in sorted(filter(None, given)))
        return {name: None for name, entry in entries if entry and entry.name in taken}

    async def check_written_values(self, steps: Mapping[str, WorkflowStep]) -> None:
        """Likewise, for the values that are written into the steps."""
        written = {
            f"{name}.input": step.input
            for name, step in steps.items()
            if key_of(step) not in self._offers
        }
        await self.dictionary.check_values(written, "workflow", self._account_id)

    async def refusing(self, step: WorkflowStep, plan: PlannedStep, input: Fields) -> set[str]:
        """The ids of the listings whose fields refuse the step's input. Raises if all do."""
        if not (offers := self._offers.get(key_of(step))):
            await self._check(self.dictionary, plan.sources, plan, input)
            return set()
        fed = [each for each in offers if plan.sources.keys() >= set(each.capability.inputs)]
        refusals: dict[str, InvalidInput] = {}
        for offer in fed:
            fields = self.dictionary.for_capability(offer.capability)
            try:
                await self._check(fields, offer.capability.all_inputs, plan, input)
            except InvalidInput as refusal:
                refusals[offer.listing_id] = refusal
        if fed and len(refusals) == len(fed):
            raise refusals[fed[0].listing_id]
        return set(refusals)

    async def _check(
        self, fields: Dictionary, taken: Collection[str], plan: PlannedStep, input: Fields
    ) -> None:
        values: dict[str, Fields] = {}
        for name, source in plan.sources.items():
            key, entry = source.field or "", fields.find(name)
            is_unchecked = key in self._own_inputs or "." in key or (entry and entry.is_own)
            is_new = entry and name in taken and (entry, key) not in self._accepted
            if source.step == INPUT and is_unchecked and is_new:
                where = (
                    f"{plan.name}.input" if key != name and key not in self._own_inputs else INPUT
                )
                values.setdefault(where, {})[name] = input[key]
        await fields.check_values(values, INPUT, self._account_id)
        checked = (name for each in values.values() for name in each)
        self._accepted.update((fields[name], plan.sources[name].field or "") for name in checked)

    def _add_own_fields(self) -> None:
        every: Sequence[Offer] = [offer for offers in self._offers.values() for offer in offers]
        self.all = self._fields_of(every)
        self._by_step = {key: self._fields_of(offers) for key, offers in self._offers.items()}
        for capability in (offer.capability for offer in every):
            fields = self.dictionary.for_capability(capability)
            declared = (each.name for each in capability.fields or ())
            self._own_inputs.update(n for n in declared if fields[n].name in capability.all_inputs)

    def _add_bound_names(self, steps: Sequence[WorkflowStep]) -> None:
        """The dictionary may have no field for a value that is bound to one of a seller's own."""
        for step in (each for each in steps if key_of(each) in self._offers):
            for origin, name in map(
                Source.parse, filter(None, (step.for_each, *step.bind.values()))
            ):
                if origin == INPUT and name and not self.dictionary.find(name):
                    self._own_inputs.add(name)

    def _fields_of(self, offers: Collection[Offer]) -> Dictionary:
        if len(offers) == 1:
            return self.dictionary.for_capability(next(iter(offers)).capability)
        return self.dictionary.for_all(offer.capability for offer in offers)
