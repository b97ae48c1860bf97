"""Turns a batch's request into checked rows and one estimate, before anything is spent."""

import asyncio
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.batches import reader
from piecework.server.batches.flow_control import RowPrices
from piecework.server.batches.reader import Job, Summary
from piecework.server.batches.state import Plan
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine import quotes
from piecework.server.engine.planner import workflows
from piecework.server.engine.planner.drafts import Draft
from piecework.server.engine.planner.planner import Buyer, Planner
from piecework.server.engine.planner.selection import Choice
from piecework.server.pacing import pace
from piecework.server.tasks.state import Source
from piecework_metering.rating import least_charge
from piecework_schemas import limits, wire
from piecework_schemas.batches import BatchEstimate, BatchRequest
from piecework_schemas.errors import (
    InvalidInput,
    NoPlan,
    PieceworkError,
    TooLarge,
    did_you_mean,
    error_class,
    quoted,
)
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Problem
from piecework_schemas.workflows import INPUT, WorkflowStep


class Estimated(NamedTuple):
    plan: Plan
    bad_rows: int
    #: By shape, why its rows cannot be planned. The reader has marked the other bad rows.
    refusals: dict[int, Problem]


def with_row(request: TaskRequest, input: dict[str, Any]) -> TaskRequest:
    return replace(request, input=request.input | input)


@dataclass(frozen=True)
class Estimator:
    planner: Planner
    dictionary: Dictionary

    async def request_for_rows(self, caller: Caller, asked: BatchRequest) -> TaskRequest:
        """Its input is under the names that the rows' values have, so that those replace it."""
        request = asked.for_each_row()
        await self.planner.load_pinned_versions(request)
        fields, *_ = self._fields(caller, request)
        return replace(request, input={fields.get(k, k): v for k, v in request.input.items()})

    async def estimate(
        self,
        caller: Caller,
        asked: BatchRequest,
        request: TaskRequest,
        folder: Path,
        *,
        batch_id: str,
        name: str,
    ) -> Estimated:
        """Reads `source` in the folder, and leaves `rows` there."""
        summary = await _read(self._job(caller, asked, request, batch_id), folder)
        costs, refusals = _Costs(), dict[int, PieceworkError]()
        for index, shape in enumerate(summary.shapes):
            sample = await asyncio.to_thread((folder / f"sample-{index}").read_bytes)
            try:
                draft = await self.draft(caller, with_row(request, wire.load(sample, dict)))
                costs.add(draft, shape.rows)
            except (InvalidInput, NoPlan, TooLarge) as refusal:
                refusals[index] = refusal
        bad_rows = _count_bad_rows(summary, refusals, may_skip=asked.skip_bad_rows)
        problems = {index: Problem(it.code, it.detail) for index, it in refusals.items()}
        return Estimated(costs.plan(name, summary), bad_rows, problems)

    async def draft(self, caller: Caller, request: TaskRequest) -> Draft:
        """One row's plan at listed prices, since included and free calls may run out."""
        await pace()
        buyer = Buyer(caller.account_id, agrees_to_ceiling=request.max_price is not None)
        return await self.planner.plan(buyer, replace(caller.with_defaults(request), trials=False))

    def _job(self, caller: Caller, asked: BatchRequest, request: TaskRequest, id: str) -> Job:
        fields, schemas, shared = self._fields(caller, request)
        for field in filter(None, asked.columns.values()):
            if field not in fields:
                raise InvalidInput(
                    f"columns: this work takes no field {quoted(field)}."
                    + (did_you_mean(field, fields) or f" It takes {reader.listed(list(schemas))}.")
                )
        counted = _from_input(step.for_each for step in workflows.steps_of(request))
        return Job(
            batch_id=id,
            fields=fields,
            schemas=schemas,
            shared=shared,
            counted=[fields.get(name, name) for name in counted],
            columns={name: field and fields[field] for name, field in asked.columns.items()},
            sheet=asked.sheet,
            encoding=asked.encoding,
            decimal=asked.decimal,
            time_zone=caller.time_zone,
        )

    def _fields(
        self, caller: Caller, request: TaskRequest
    ) -> tuple[dict[str, str], dict[str, dict[str, Any]], list[str]]:
        """The fields that it takes by each of their names, their schemas, and the shared ones."""
        steps = workflows.steps_of(request)
        if request.capability:
            steps = (WorkflowStep(request.capability),)
        scope = self.planner.context(Buyer(caller.account_id), request, steps).scope
        known = self.dictionary.with_fields(
            field for step in steps for field in scope.fields(step.capability)
        )
        taken = _referred_to(steps)
        for id, contract in workflows.contracts_of(steps, scope).items():
            taken += (*contract.inputs, *contract.optional_inputs)
            taken += (name for it in scope.index.offers(id) for name in it.capability.all_inputs)
        if request.want:
            wanted = {entry.name for entry in map(known.find, request.want) if entry}
            names = (entry.name for entry in known.entries() if entry.name not in wanted)
            taken += (name for name in names if scope.index.consumers(name))
        fields = {name: entry.name for name in taken if (entry := known.find(name))}
        schemas = {name: known[name].field.schema for name in fields.values()}
        aliases = {alias: name for name in schemas for alias in known[name].field.aliases}
        shared = [name for name in schemas if not known[name].is_own]
        # A seller's own field may be bound to a name that no dictionary has.
        for step in steps:
            for field, reference in step.bind.items():
                for name in set(_from_input([reference])) - fields.keys():
                    fields[name], schemas[name] = name, known.schema_of(field) or {}
        return aliases | fields | {name: name for name in schemas}, schemas, shared


def _from_input(references: Iterable[str | None]) -> list[str]:
    sources = map(Source.parse, filter(None, references))
    return [field for step, field in sources if step == INPUT and field]


def _referred_to(steps: Iterable[WorkflowStep]) -> list[str]:
    return _from_input(
        reference
        for step in steps
        for reference in (
            step.for_each,
            step.when.field if step.when else None,
            *step.bind.values(),
        )
    )


async def _read(job: Job, folder: Path) -> Summary:
    await asyncio.to_thread((folder / "job").write_bytes, wire.encode(job))
    # In a session of its own, so that Ctrl-C reaches only the server.
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-Wignore", "-m", reader.__name__, folder, start_new_session=True
    )
    try:
        await worker.wait()
    finally:
        if worker.returncode is None:
            worker.kill()
    return await asyncio.to_thread(_answer_in, folder)


def _answer_in(folder: Path) -> Summary:
    if (folder / "summary").exists():
        return wire.load((folder / "summary").read_bytes(), Summary)
    if not (folder / "refusal").exists():
        raise TooLarge("The file takes too much time or room to read. Split it.")
    problem = wire.load((folder / "refusal").read_bytes(), Problem)
    raise error_class(problem.code)(problem.detail)


def prices_of(draft: Draft) -> RowPrices:
    floor, ceiling = sum(step.least_cost for step in draft.proposal.steps), draft.proposal.ceiling
    cheapest = sum(_cheapest_ceiling(choice) * choice.plan.runs for choice in draft.choices)
    has_steps = sum(step.runs for step in draft.proposal.steps) > 1
    return RowPrices(int(min(floor, ceiling)), int(min(cheapest, ceiling)), int(ceiling), has_steps)


def _cheapest_ceiling(choice: Choice) -> int:
    if choice.plan.must_agree:
        return choice.plan.ceiling
    offers = (it.offer for it in choice.ranked if it.offer.version_id in choice.plan.candidates)
    return min(offers, key=lambda it: (least_charge(it.capability.price), it.ceiling)).ceiling


class _Costs:
    """Adds up the plans of a batch's shapes."""

    def __init__(self) -> None:
        self._expected = self._total = 0
        self._prices: list[RowPrices] = []
        self._capabilities: dict[str, None] = {}
        self._has_effects = False

    def add(self, draft: Draft, rows: int) -> None:
        proposal = draft.proposal
        self._expected += rows * quotes.expected_cost(draft)
        self._total += rows * proposal.ceiling
        self._prices.append(prices_of(draft))
        self._capabilities |= dict.fromkeys(step.capability for step in proposal.steps)
        self._has_effects |= any(each.effects for each in draft.first_choices())

    def plan(self, name: str, summary: Summary) -> Plan:
        return Plan(
            name=name,
            columns=summary.columns,
            rows=summary.rows,
            largest_row_bytes=summary.largest_row_bytes,
            capabilities=list(self._capabilities),
            has_effects=self._has_effects,
            estimate=BatchEstimate(Money(self._expected), Money(self._total)),
            prices=RowPrices(
                min(each.floor for each in self._prices),
                max(each.cheapest_ceiling for each in self._prices),
                max(each.ceiling for each in self._prices),
                any(each.has_steps for each in self._prices),
            ),
        )


def _count_bad_rows(
    summary: Summary, refusals: dict[int, PieceworkError], *, may_skip: bool
) -> int:
    """Raises if they are not to be skipped, or if no row is good."""
    unplanned = sum(summary.shapes[index].rows for index in refusals)
    if unplanned == summary.rows and len({each.detail for each in refusals.values()}) == 1:
        first, used = refusals[0], [it.name for it in summary.columns if it.field]
        raise type(first)(
            f"Every row, from row {summary.shapes[0].first_numbers[0]}: {first.detail} The columns "
            f"in use are {reader.listed(used)}. To match another: --column COLUMN=FIELD"
        )
    count = summary.bad_rows + unplanned
    if not count or (may_skip and count < summary.rows):
        return count
    faults = summary.faults | {
        number: refusal.detail
        for index, refusal in refusals.items()
        for number in summary.shapes[index].first_numbers
    }
    raise InvalidInput(_bad_rows_message(faults, count, summary.rows))


def _bad_rows_message(faults: dict[int, str], count: int, rows: int) -> str:
    numbers = sorted(faults)[: limits.BAD_ROWS_NAMED]
    lines = [f"row {number}: {faults[number]}" for number in numbers[: limits.PROBLEMS_NAMED]]
    if others := numbers[limits.PROBLEMS_NAMED :]:
        more = f" and {count - len(numbers):,} more" if count > len(numbers) else ""
        lines.append(f"Also rows {', '.join(map(str, others))}{more}.")
    skip = " Correct them, or leave them out with --skip-bad-rows." if count < rows else ""
    first = f"{count:,} of {rows:,} rows cannot be run, so nothing was spent.{skip}"
    return "\n".join([first, *lines])
