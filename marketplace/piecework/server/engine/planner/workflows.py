"""Workflow validation: orders the steps as a DAG, and finds the source of each input.

Values that are written into a step are added to the task's input as `STEP.FIELD`, and are stored
only there.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256
from itertools import chain, count

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.scope import CatalogScope
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.planner.task_fields import TaskFields
from piecework.server.tasks.state import Fields, PlannedStep, Source
from piecework_schemas import limits, wire
from piecework_schemas.documents.schema_coercion import types_of
from piecework_schemas.errors import InvalidInput, NoPlan, did_you_mean, quoted
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import INPUT, ITEM, Condition, Workflow, WorkflowStep

_NAME_CHARS = 56
_DEFAULT_MAX_ITEMS = 10
#: STEP.FIELD, bare or as other workflow tools write it: `$a.b`, `${a.b}`, `{{ a.b }}`.
_REFERENCE = re.compile(r"[${ ]{0,4}([\w-]{1,64})\.(\w{1,64})[} ]{0,3}")
_NUMBERS, _SIZED = {"integer", "number"}, {"string", "array", "object"}
#: The JSON types for which a condition can hold: by the type of its `equals`, and by its rules.
_TYPES_THAT_MAY_EQUAL = {str: {"string"}, bool: {"boolean"}, int: _NUMBERS, float: _NUMBERS}
_TYPES_BY_RULE = {"min": _NUMBERS, "max": _NUMBERS, "min_length": _SIZED, "max_length": _SIZED}


class WiredStep(Struct):
    """A step whose inputs have sources, but which has no candidates yet."""

    written: WorkflowStep
    plan: PlannedStep
    #: The facts that hold when it starts.
    facts: frozenset[str] = frozenset()


class Wiring:
    """`input` is already valid. The values that are written into the steps are added to it."""

    def __init__(
        self,
        scope: CatalogScope,
        fields: TaskFields,
        input: Fields,
        facts: Collection[str],
        done: Collection[str] = (),
    ) -> None:
        self._scope = scope
        self._fields = fields
        self._input = input
        self._given = tuple(input)
        self._facts = frozenset(facts)
        #: The steps of the same task that have ended, to which new ones may refer.
        self._done = done
        self._written: dict[str, WorkflowStep] = {}
        self._contracts: dict[str, Contract] = {}

    def wire(self, steps: Sequence[WorkflowStep], *, by_name: bool = True) -> list[WiredStep]:
        """The steps in an order in which they can run, with duplicates merged.

        Without `by_name`, a step takes from another only what it binds.
        """
        self._written = with_ids(steps, taken=self._done)
        self._contracts = contracts_of(steps, self._scope)
        wired = {
            name: WiredStep(step, self._plan(name, step, by_name), self._facts)
            for name, step in self._written.items()
        }
        if len(wired) == 1:
            return list(wired.values())
        return self._with_facts(_without_duplicates(_sorted_topologically(wired), self._input))

    def _contract(self, step: WorkflowStep) -> Contract:
        return self._contracts[step.capability]

    def _plan(self, name: str, step: WorkflowStep, by_name: bool) -> PlannedStep:
        contract = self._contract(step)
        for other in step.depends_on:
            self._require_step(name, other)
        sources = self._stated_sources(name, step)
        sources |= self._sources_by_name(name, step, sources.keys(), by_name)
        plan = PlannedStep(name=name, capability=step.capability, sources=sources)
        if step.for_each:
            plan.for_each = self._source(name, step.for_each, has_item=False)
            plan.runs, plan.gives = self._runs(name, step, plan.for_each), contract.outputs
        tested = [self._source(name, step.when.field, has_item=False)] if step.when else []
        if step.when:
            self._require_comparable(name, step.when, tested[0])
            plan.when = replace(step.when, field=str(tested[0]))
        if len(self._written) > 1 or self._done:
            needed = [source for field, source in sources.items() if field in contract.inputs]
            needed += [plan.for_each] if plan.for_each else []
            plan.needs = _distinct(*_step_names(needed))
            plan.causes = tuple(self._causes(name, contract)) if by_name else ()
            used = _step_names([*sources.values(), *tested])
            plan.depends_on = _distinct(*step.depends_on, *plan.needs, *chain(*plan.causes), *used)
        return plan

    def _stated_sources(self, name: str, step: WorkflowStep) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        if step.input:
            self._refuse_references(name, step.input)
            given = self._fields.of(step).in_own_names(step.input, f"{name}.input")
            for field, value in (self._fields.nulls_in(step.input) | given).items():
                self._input[f"{name}.{field}"] = value
                sources[field] = Source(INPUT, f"{name}.{field}")
        for written, reference in step.bind.items():
            if (field := _field(name, written, self._fields.of(step))) in sources:
                raise NoPlan(f'Step "{name}" is given "{field}" twice. Keep one.')
            sources[field] = self._source(name, reference, has_item=bool(step.for_each))
        for field in sources:
            self._require_taken(name, step, field)
        return sources

    def _refuse_references(self, name: str, written: Fields) -> None:
        """`input: {text: read.page_text}` would pay an agent to work on that literal text."""
        for field, value in written.items():
            if isinstance(value, str) and (found := _REFERENCE.fullmatch(value)):
                origin, taken = found.groups()
                if origin != name and taken in self._fields_of(origin):
                    raise NoPlan(
                        f'Step "{name}": input takes {quoted(value)} as those very words. '
                        f"For that field's value, write bind: {{{field}: {origin}.{taken}}}"
                    )

    def _fields_of(self, origin: str) -> Collection[str]:
        if not (step := self._written.get(origin)):
            return self._given if origin == INPUT else ()
        return self._contract(step).outputs + self._contract(step).optional_outputs

    def _sources_by_name(
        self, name: str, step: WorkflowStep, stated: Collection[str], by_name: bool
    ) -> dict[str, Source]:
        """Prefer a step in `depends_on`, then the task's input, then the only other producer."""
        given = self._given_to(step)
        if len(self._written) == 1 and not self._done:
            return {
                field: Source(INPUT, key) for field, key in given.items() if field not in stated
            }
        # Only the contract's fields are passed. Otherwise a listing could declare optional inputs
        # to see what other steps are given.
        contract = self._contract(step)
        taken = contract.inputs + contract.optional_inputs
        sources: dict[str, Source] = {}
        for field in (field for field in taken if field not in stated):
            producers = self._producers(name, field) if by_name else []
            if near := [producer for producer in producers if producer in step.depends_on]:
                sources[field] = _only_producer(name, field, near)
            elif field in given:
                sources[field] = Source(INPUT, given[field])
            elif producers and field in contract.inputs:
                sources[field] = _only_producer(name, field, producers)
        return sources

    def _given_to(self, step: WorkflowStep) -> dict[str, str]:
        """The keys of the task's input, by the step's names for them."""
        if (fields := self._fields.of(step)) is self._fields.all is self._fields.dictionary:
            return {key: key for key in self._given}
        known = {key: key for key in self._given if fields.find(key)}
        return fields.in_own_names(known)

    def _producers(self, asking: str, field: str) -> list[str]:
        return [
            name
            for name, step in self._written.items()
            if name != asking
            and not step.for_each
            and field in self._contract(step).outputs + self._contract(step).optional_outputs
            and self._mean_the_same(field, step, self._written[asking])
        ]

    def _mean_the_same(self, field: str, one: WorkflowStep, other: WorkflowStep) -> bool:
        """An own field is passed by its name alone only between the steps of its seller."""
        own = [(entry := self._fields.of(s).find(field)) and entry.is_own for s in (one, other)]
        sellers = {step.capability.partition(".")[0] for step in (one, other)}
        return not any(own) or (all(own) and len(sellers) == 1)

    def _causes(self, asking: str, contract: Contract) -> Iterator[tuple[str, ...]]:
        others = {name: step for name, step in self._written.items() if name != asking}
        for fact in (fact for fact in contract.requires if fact not in self._facts):
            if causes := [name for name in others if fact in self._contract(others[name]).effects]:
                yield tuple(causes)

    def _source(self, name: str, reference: str, *, has_item: bool) -> Source:
        origin, written = Source.parse(reference)
        if origin == ITEM:
            if not has_item:
                raise NoPlan(f'Step "{name}": "item" is for the bindings of a step with for_each.')
            return Source(ITEM, written)
        field = self._fields.name_in_input(written or "") if origin == INPUT else None
        field = field or _field(name, written or "", self._fields_given_by(origin))
        if origin == INPUT and field not in self._input:
            raise InvalidInput(f'input: "{field}" is missing, and step "{name}" refers to it.')
        if origin != INPUT and origin not in self._done:
            self._require_step(name, origin)
            self._require_given(name, origin, field)
        return Source(origin, field)

    def _fields_given_by(self, origin: str) -> Dictionary:
        step = self._written.get(origin)
        return self._fields.of(step) if step else self._fields.all

    def _require_comparable(self, name: str, condition: Condition, tested: Source) -> None:
        """`equals: "10"` on a number would always skip the step, while the others were charged."""
        schema = self._fields_given_by(tested.step).schema_of(tested.field or "") or {}
        if (producer := self._written.get(tested.step)) and producer.for_each:
            schema = {"type": "array"}
        if "type" not in schema or tested.step in self._done:
            return
        types = types_of(schema)
        fitting = {"equals": _TYPES_THAT_MAY_EQUAL.get(type(condition.equals))} | {
            rule: kinds
            for rule, kinds in _TYPES_BY_RULE.items()
            if getattr(condition, rule) is not None
        }
        for rule, kinds in fitting.items():
            if kinds and not kinds & types:
                raise NoPlan(
                    f'Step "{name}" would never run: {tested} has the type '
                    f"{' or '.join(sorted(types))}, and this {rule} needs "
                    f"{' or '.join(sorted(kinds))}. Correct its condition. "
                    "Only a text is written in quotes."
                )

    def _runs(self, name: str, step: WorkflowStep, source: Source) -> int:
        if source.step != INPUT:
            return step.max_items or _DEFAULT_MAX_ITEMS
        items, most = self._input[source.field or ""], step.max_items or limits.FAN_OUT_ITEMS
        if not isinstance(items, list) or len(items) > most:
            raise InvalidInput(f'{source}: step "{name}" needs a list of at most {most} items.')
        return len(items)

    def _require_step(self, name: str, other: str) -> None:
        if other == name:
            raise NoPlan(f'Step "{name}" depends on itself.')
        if other not in self._written and other not in self._done:
            raise NoPlan(
                f'Step "{name}" refers to a step {quoted(other)}, and there is none.'
                + did_you_mean(other, self._written)
            )

    def _require_taken(self, name: str, step: WorkflowStep, field: str) -> None:
        contract, offers = self._contract(step), self._scope.index.offers(step.capability)
        if field not in contract.inputs + contract.optional_inputs and not any(
            field in offer.capability.all_inputs for offer in offers
        ):
            raise NoPlan(
                f'Step "{name}": "{step.capability}" does not take "{field}". '
                f"It takes {', '.join(contract.inputs + contract.optional_inputs) or 'nothing'}."
            )

    def _require_given(self, name: str, origin: str, field: str) -> None:
        step = self._written[origin]
        contract, offers = self._contract(step), self._scope.index.offers(step.capability)
        if field not in contract.outputs + contract.optional_outputs and not any(
            field in offer.capability.all_outputs for offer in offers
        ):
            raise NoPlan(
                f'Step "{name}" needs "{field}" from step "{origin}", which gives '
                f"{', '.join(contract.outputs + contract.optional_outputs)}."
            )

    def _with_facts(self, steps: list[WiredStep]) -> list[WiredStep]:
        after: dict[str, frozenset[str]] = {}
        for step in steps:
            step.facts = self._facts.union(*(after.get(name, ()) for name in step.plan.depends_on))
            after[step.plan.name] = step.facts.union(self._contract(step.written).effects)
        return steps


def contracts_of(steps: Sequence[WorkflowStep], scope: CatalogScope) -> dict[str, Contract]:
    contracts = {}
    for step in steps:
        if not (contract := scope.contract(id := step.capability)):
            raise NoPlan(
                f"No agent offers the capability {quoted(id)}."
                f"{did_you_mean(id, scope.index.capability_ids())} "
                "To see what is on offer, run: piecework agents list"
            )
        contracts[id] = contract
    return contracts


def _field(step: str, written: str, fields: Dictionary) -> str:
    if not (entry := fields.find(written)):
        raise NoPlan(f'Step "{step}": {fields.explain_unknown(written)}')
    return entry.name


def _only_producer(name: str, field: str, producers: list[str]) -> Source:
    if len(producers) > 1:
        raise NoPlan(
            f'Step "{name}" could take "{field}" from {" or ".join(producers)}. '
            f"Say which, with bind: {{{field}: {producers[0]}.{field}}}"
        )
    return Source(producers[0], field)


def _step_names(sources: list[Source]) -> list[str]:
    return [source.step for source in sources if source.step not in (INPUT, ITEM)]


def with_ids(steps: Sequence[WorkflowStep], taken: Collection[str]) -> dict[str, WorkflowStep]:
    """The steps by id. One that has none is named after its capability."""
    used = {INPUT, ITEM, *taken}
    for id in [step.id for step in steps if step.id]:
        if id in used:
            raise NoPlan(f'The step id "{id}" is used twice, or is a reserved word. Change it.')
        used.add(id)
    return {step.id or free_name(step.capability, used): step for step in steps}


def free_name(capability: str, used: set[str]) -> str:
    """A name for a step that is not in `used`, to which it is added."""
    name = stem = capability.replace(".", "-")[:_NAME_CHARS]
    numbers = count(2)
    while name in used:
        name = f"{stem}-{next(numbers)}"
    used.add(name)
    return name


def _distinct(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _sorted_topologically(wired: dict[str, WiredStep]) -> list[WiredStep]:
    """A topological sort that otherwise keeps the written order."""
    sorter = TopologicalSorter({name: step.plan.depends_on for name, step in wired.items()})
    try:
        sorter.prepare()
    except CycleError as cycle:
        raise NoPlan(f"The steps wait for each other: {' → '.join(cycle.args[1])}.") from None
    ordered: list[WiredStep] = []
    while ready := sorter.get_ready():
        ordered += [step for name, step in wired.items() if name in ready]
        sorter.done(*ready)
    return ordered


def _without_duplicates(steps: list[WiredStep], input: Fields) -> list[WiredStep]:
    """Identical steps are merged into one, which is paid for once."""
    kept: dict[bytes, WiredStep] = {}
    merged_into: dict[str, str] = {}
    digest_of = cache(lambda field: sha256(wire.encode(input[field])).hexdigest())
    for step in steps:
        _redirect(step.plan, merged_into)
        twin = kept.setdefault(_fingerprint(step, digest_of), step)
        if twin is not step:
            merged_into[step.plan.name] = twin.plan.name
    return list(kept.values())


def _redirect(plan: PlannedStep, names: dict[str, str]) -> None:
    def moved(source: Source) -> Source:
        return source._replace(step=names.get(source.step, source.step))

    plan.sources = {field: moved(source) for field, source in plan.sources.items()}
    plan.for_each = plan.for_each and moved(plan.for_each)
    plan.when = plan.when and replace(plan.when, field=str(moved(Source.parse(plan.when.field))))
    plan.depends_on = _distinct(*(names.get(name, name) for name in plan.depends_on))
    plan.needs = _distinct(*(names.get(name, name) for name in plan.needs))
    plan.causes = tuple(tuple(names.get(name, name) for name in any_of) for any_of in plan.causes)


def _fingerprint(step: WiredStep, digest_of: Callable[[str], str]) -> bytes:
    plan, written = step.plan, step.written
    values = [
        (field, {"value": digest_of(source.field or "")} if source.step == INPUT else source)
        for field, source in sorted(plan.sources.items())
    ]
    runs = (plan.for_each, plan.runs, plan.when)
    options = (written.agent, written.version, written.checks, written.agree)
    return wire.encode((plan.capability, values, sorted(plan.depends_on), runs, options))


def steps_of(request: TaskRequest) -> tuple[WorkflowStep, ...]:
    written = request.workflow or ()
    return written.steps if isinstance(written, Workflow) else written


def names_listing(request: TaskRequest, capability: str, listing: str) -> bool:
    """Whether the customer pinned this listing for the capability."""
    steps = (each for each in steps_of(request) if each.capability == capability)
    return listing == request.agent or any(each.agent == listing for each in steps)


def as_stored(planned: TaskRequest) -> TaskRequest:
    if not any(step.input for step in steps_of(planned)):
        return planned
    return _with_steps(planned, [replace(step, input={}) for step in steps_of(planned)])


def as_asked(stored: TaskRequest) -> TaskRequest:
    """A stored request, in a form that can be posted again."""
    steps = [
        replace(step, input=step.input or _written_in(name, stored))
        for name, step in with_ids(steps_of(stored), taken=()).items()
    ]
    asked = replace(stored, input={k: v for k, v in stored.input.items() if "." not in k})
    return _with_steps(asked, steps) if steps else asked


def _written_in(step: str, stored: TaskRequest) -> dict[str, object]:
    prefix = f"{step}."
    return {k.removeprefix(prefix): v for k, v in stored.input.items() if k.startswith(prefix)}


def _with_steps(request: TaskRequest, steps: Sequence[WorkflowStep]) -> TaskRequest:
    is_wrapped = isinstance(request.workflow, Workflow)
    return replace(request, workflow=Workflow(tuple(steps)) if is_wrapped else tuple(steps))
