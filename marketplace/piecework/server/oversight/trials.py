"""Trials: runs a version's own examples as probes, and holds each result to its example."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.examples import differences, named_example
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.catalog import example_outputs
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.versions import Version
from piecework.server.clock import loop_seconds
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.prober import Prober
from piecework.server.files import file_store
from piecework.server.files.access import FileAccess
from piecework.server.oversight.example_runs import ExampleRuns
from piecework.server.search.daily_quota import DailyQuota
from piecework.server.tasks.probes import Probe, ProbeAnswer
from piecework.server.tasks.verification import find_failed_checks
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    RateLimited,
    TooLarge,
)
from piecework_schemas.listings import ExampleResult, Trial, TrialRequest
from piecework_schemas.manifests import Capability, Example

_EXAMPLES_AT_ONCE = 5
_HOUR_SECONDS = 3_600

OUT_OF_TIME = f"The trial's {limits.TRIAL_SECONDS} seconds ran out."
_SUSPENDED = "The listing was suspended during the trial."
_ABSENT = "No instance of this version is running. Start one."
_ASKED = "The agent asked a question, which a trial cannot answer."
_HAS_EFFECTS = "The capability has effects. Its owner may run it, with with_effects."
_HAS_FILES = "Its input names a file, and a trial has none."
#: These outcomes say nothing about the agent's answers.
_UNANSWERED = ("unavailable", "lost", "interrupted", "capped", "cancelled")

#: A capability, and the index of one of its examples.
_Case = tuple[Capability, int]


@dataclass(frozen=True)
class Trials:
    listings: Listings
    dictionary: Dictionary
    file_access: FileAccess
    prober: Prober
    runs: ExampleRuns

    async def run(self, caller: Caller, name: str, request: TrialRequest) -> Trial:
        """For the listing's owner and the operator."""
        caller.require("manage" if caller.operator else "sell")
        if caller.operator:
            await self.listings.catch_up()
            version = self.listings.catalog.named(name)
        else:
            version = await self.listings.own(caller, name)
        if request.with_effects and caller.account_id != version.listing.seller_id:
            raise Forbidden("Only a listing's owner may run examples that have effects.")
        if version.listing.suspension:
            raise Conflict(f"{version.listing.name} is suspended, so it gets no work.")
        cases = _chosen(version, request.capability)
        await self._count(caller)
        return await self._run(version, cases, with_effects=request.with_effects)

    async def run_version(self, version: Version) -> Trial:
        """The platform's own run. If there are too many examples, it takes each one's first."""
        cases = [(each, index) for each, index in _cases(version) if not each.effects]
        cases.sort(key=lambda case: case[1])
        return await self._run(version, cases[: limits.EXAMPLES_PER_TRIAL], with_effects=False)

    async def _count(self, caller: Caller) -> None:
        today = self.listings.clock.now().date()
        quota = DailyQuota("trial", caller.account_id, today, limits.TRIALS_PER_DAY)
        async with self.listings.database.connection() as connection:
            if not await quota.spend(connection):
                raise RateLimited(f"An account may run {quota.most} trials a day.", _HOUR_SECONDS)

    async def _run(self, version: Version, cases: list[_Case], *, with_effects: bool) -> Trial:
        run = _TrialRun(self, version, with_effects=with_effects)
        results = await asyncio.gather(*(run.result(*case) for case in cases))
        await self._store(version, run.answered)
        await self.runs.record(version, run.findings())
        passed = {result.status for result in results} - {"skipped"} == {"passed"}
        return Trial(version.listing.name, version.manifest.version, passed, results)

    async def _store(self, version: Version, results: list[ExampleResult]) -> None:
        now, seller_id = self.listings.clock.now(), version.listing.seller_id
        ids = {result.capability for result in results}
        async with self.listings.database.transaction() as connection:
            earlier = await self._shown_files(connection, version, ids)
            await example_outputs.store(connection, version, results, now)
            shown = await self._shown_files(connection, version, ids)
            if shown or earlier:
                await file_store.keep_shown(connection, seller_id, shown, earlier - shown, now)

    async def _shown_files(
        self, connection: AsyncConnection, version: Version, capability_ids: set[str]
    ) -> set[str]:
        files: set[str] = set()
        offered = (version.offers[id].capability for id in capability_ids)
        for capability in filter(self.file_access.makes_files, offered):
            for example in await example_outputs.shown(connection, version, capability.id):
                files.update(self.file_access.made_for(example, capability))
        return files


class _TrialRun:
    def __init__(self, trials: Trials, version: Version, *, with_effects: bool) -> None:
        self._trials = trials
        self._version = version
        self._with_effects = with_effects
        self._slots = asyncio.Semaphore(_EXAMPLES_AT_ONCE)
        self._ends_at = loop_seconds() + limits.TRIAL_SECONDS
        self.answered: list[ExampleResult] = []
        self._unanswered: set[str] = set()

    async def result(self, capability: Capability, index: int) -> ExampleResult:
        fields = self._trials.dictionary.for_capability(capability)
        example = named_example(capability.examples[index], capability, self._trials.dictionary)
        if capability.effects and not self._with_effects:
            return ExampleResult(capability.id, index, "skipped", _HAS_EFFECTS)
        if self._trials.file_access.named_in(example.input, fields):
            return ExampleResult(capability.id, index, "skipped", _HAS_FILES)
        async with self._slots:
            answer = await self._ask(
                Probe("example", self._version.id, capability.id, example.input)
            )
        detail = await self._faults(answer, example)
        status: Literal["failed", "passed"] = "failed" if detail else "passed"
        result = ExampleResult(capability.id, index, status, detail, answer.seconds, answer.output)
        if answer.outcome in _UNANSWERED:
            self._unanswered.add(capability.id)
        elif not capability.effects:
            self.answered.append(result)
        return result

    def findings(self) -> dict[str, str | None]:
        """By capability id, why it failed, or None if it passed. Others have shown neither."""
        found: dict[str, str | None] = {}
        for result in sorted(self.answered, key=lambda result: result.example):
            if result.detail and not found.get(result.capability):
                found[result.capability] = f"examples[{result.example}]: {result.detail}"
            elif result.capability not in self._unanswered:
                found.setdefault(result.capability, None)
        return found

    async def _ask(self, probe: Probe) -> ProbeAnswer:
        availability = self._trials.listings.availability
        if (seconds := self._ends_at - loop_seconds()) <= 0:
            return ProbeAnswer(probe=probe, outcome="capped")
        if availability.is_suspended(self._version.listing.id):
            return ProbeAnswer(probe=probe, outcome="unavailable", diagnosis=_SUSPENDED)
        if availability.room_of(self._version) is Capacity.ABSENT:
            return ProbeAnswer(probe=probe, outcome="unavailable", diagnosis=_ABSENT)
        return await self._trials.prober.ask(probe, seconds)

    async def _faults(self, answer: ProbeAnswer, example: Example) -> str | None:
        if answer.outcome == "capped":
            return OUT_OF_TIME
        if answer.outcome == "input_required":
            return _ASKED
        if answer.output is None:
            return answer.diagnosis or answer.outcome
        who = Requester(self._version.listing.seller_id, is_accepted=True)
        checker = self._trials.dictionary.checker
        failures = await find_failed_checks(answer.output, example.checks, checker, who)
        return " ".join([*differences(answer.output, example), *failures]) or None


def _cases(version: Version) -> list[_Case]:
    capabilities = [offer.capability for offer in version.offers.values()]
    return [(each, index) for each in capabilities for index in range(len(each.examples))]


def _chosen(version: Version, only: str | None) -> list[_Case]:
    if only and only not in version.offers:
        raise NotFound(f'{version.listing.name} does not offer "{only}".')
    if not (cases := [case for case in _cases(version) if only in (None, case[0].id)]):
        raise InvalidRequest("There are no examples to run. Publish a version that has some.")
    if len(cases) > limits.EXAMPLES_PER_TRIAL:
        raise TooLarge(
            f"A trial runs {limits.EXAMPLES_PER_TRIAL} examples at most. Name a capability."
        )
    return cases
