"""Checkers: another seller's capability gives a verdict on a result before it is delivered.

Each verdict is a probe, so it is durable, is erased with the task, and is not itself checked.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256

from msgspec.structs import replace

from piecework.rules import verdicts
from piecework.rules.attempt_results import AttemptResult
from piecework.rules.verifier import Rejected
from piecework.server.catalog.checkers import CheckerNeed, NamedChecker, named_for
from piecework.server.engine.executor import settlement
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.probes import Probe, ProbeAnswer
from piecework.server.tasks.state import Fields, StepState
from piecework_metering import checker_fees
from piecework_metering.checker_fees import CheckerFee
from piecework_metering.rating import Usage, platform_cut, rate
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput

_DAY = timedelta(days=1)
_NO_VERDICT = (
    "The result passed the rules, but no checker gave a verdict. It is withheld, and free."
)
#: A checker is not to blame for these.
_NOT_ITS_FAULT = ("invalid_input", "interrupted", "cancelled")


class CheckerRun:
    """The checkers of one attempt. They are chosen before the seller is asked to work."""

    def __init__(
        self,
        task: LiveTask,
        step: StepState,
        offer: Offer,
        input: Fields,
        named: list[NamedChecker],
        deps: ExecutorDeps,
    ) -> None:
        """`input` is the step's whole input, even where the listing takes less."""
        self._task = task
        self._step = step
        self._offer = offer
        self._input = input
        self._named = named
        self._deps = deps
        self._chosen: list[list[Offer]] = []
        self._fees: list[CheckerFee] = []

    async def obstacle(self) -> str | None:
        """Why the seller must not be asked: their result could not be checked, and so not sold."""
        now = self._deps.clock.now()
        for each in self._named:
            offers, reasons = self._deps.checkers.among(
                each.checker, self._need(each), now.timestamp()
            )
            if not offers:
                return f"It was not asked, as no checker can check it: {'; '.join(reasons)}."
            self._chosen.append(offers)
        async with self._deps.database.connection() as connection:
            refusals = await checker_fees.uncovered_refusals(
                connection, self._offer.listing_id, self._task.order.account_id, now - _DAY
            )
        if refusals >= limits.UNPAID_VERDICTS_PER_DAY:
            return (
                f"It was not asked, as its checker has refused {refusals} of its results for this "
                "account within a day. Use another listing, or try again tomorrow."
            )
        return None

    async def review(
        self, attempt_id: str, result: AttemptResult, output: Fields, stop: CancelScope
    ) -> AttemptResult:
        """The result if every checker passes it. Otherwise it is withheld."""
        try:
            with suppress(TimeoutError):
                async with stop.within(limits.TASK_SECONDS):
                    if await self._is_passed(output):
                        await self._note_pass(attempt_id)
                        return replace(result, checked_by=[*result.checked_by, "checker"])
        except Rejected as fault:
            await self._note_refusal(attempt_id)
            return AttemptResult(
                outcome="check_failed",
                detail=fault.reason,
                diagnosis=fault.diagnosis,
                blame="if_a_rival_succeeds",
            )
        if stop.reason == "cancelled":
            return AttemptResult(outcome="cancelled")
        return AttemptResult(outcome="unchecked", detail=_NO_VERDICT)

    def cover_fees(self) -> None:
        """Call it when the result is sold, so that the charge and these fees commit together."""
        task, offer, deps = self._task, self._offer, self._deps
        base, listing = offer.capability.price.base, task.versions[offer.version_id].listing
        cut = platform_cut(base, deps.shared.current.take_basis_points(listing.take_basis_points))
        ids = self._step.shown.id, offer.listing_id, task.order.account_id
        covering = checker_fees.covering(*ids, int(base - cut), deps.clock.now())
        task.changes().extra_statements.append(covering)
        task.changes().on_commit.append(deps.pay_checkers_soon)

    async def _is_passed(self, output: Fields) -> bool:
        """False if a checker has no listing left that gives a verdict. Raises `Rejected`."""
        for named, offers in zip(self._named, self._chosen, strict=True):
            for offer in offers:
                if verdict := await self._verdict(offer, named, output):
                    verdicts.require_passed(verdict, offer.listing)
                    break
            else:
                return False
        return True

    async def _verdict(self, checker: Offer, named: NamedChecker, output: Fields) -> Fields | None:
        """Raises `Rejected` if the checker cannot read the input or the result."""
        deps, order = self._deps, self._task.order
        fixed = verdicts.in_own_names(named.checker, deps.dictionary)
        input = verdicts.input_for(checker.capability, fixed, self._shown(named, output))
        key = _key_of(self._step.shown.id, self._offer.version_id, checker.version_id, input)
        probe = Probe(
            "checker",
            checker.version_id,
            checker.capability.id,
            input,
            customer_id=order.account_id,
            origin_id=order.id,
        )
        answer = await self._ask(probe, checker, key)
        usage = Usage(round(answer.seconds * 1000), answer.tool_calls, answer.meters)
        fee = rate(checker.capability.price, usage) if answer.output else None
        if answer.outcome not in _NOT_ITS_FAULT:
            settlement.observe(self._task, checker, usage, deps, paid=fee)
        if fee or answer.outcome == "invalid_input":
            self._fees.append(self._fee(key, checker, int(fee.total) if fee else 0))
        if answer.outcome == "invalid_input":
            refusal = f"The checker {checker.listing} cannot read the input or the result."
            raise Rejected(refusal, f"{refusal} {answer.diagnosis}")
        return answer.output

    async def _ask(self, probe: Probe, checker: Offer, key: str) -> ProbeAnswer:
        """Either listing may have fields of its own, so a valid result need not fit the checker."""
        deps = self._deps
        try:
            fields = deps.dictionary.for_capability(checker.capability)
            await fields.checked_input(probe.input, self._task.order.account_id)
        except InvalidInput as fault:
            return ProbeAnswer(probe=probe, outcome="invalid_input", diagnosis=fault.detail)
        seconds = checker.capability.timeout_seconds + deps.settings.capacity_wait_seconds
        # A task that stops must not interrupt the opening of the probe's own task.
        return await asyncio.shield(deps.ask_probe(probe, seconds, key))

    def _shown(self, named: NamedChecker, output: Fields) -> Fields:
        """A listing cannot replace the input of the operator's checker with outputs of its own."""
        if named.contract_outputs is not None:
            return self._input | {n: output[n] for n in named.contract_outputs if n in output}
        taken = self._offer.capability.all_inputs
        return {name: self._input[name] for name in taken if name in self._input} | output

    def _need(self, named: NamedChecker) -> CheckerNeed:
        order, capability = self._task.order, self._offer.capability
        end_customer_id = order.parent.end_customer_id if order.parent else ""
        return CheckerNeed(
            lists=RoutingConstraints(
                customer_id=order.account_id, allow=order.request.allow, deny=order.request.deny
            ),
            parties=(self._offer.seller_id, order.account_id, end_customer_id),
            fields=self._shown(named, dict.fromkeys(capability.outputs)),
            max_fee=verdicts.max_fee(capability, len(self._named)),
        )

    def _fee(self, key: str, checker: Offer, amount: int) -> CheckerFee:
        return CheckerFee(
            id=key,
            step_id=self._step.shown.id,
            listing_id=self._offer.listing_id,
            customer_id=self._task.order.account_id,
            payer_id=self._offer.seller_id,
            payee_id=checker.seller_id,
            amount=amount,
            checked_at=self._deps.clock.now(),
        )

    async def _note_pass(self, attempt_id: str) -> None:
        """A pass also shows that the order could be met, so earlier refusals were of wrong results.

        A seller may choose a lenient checker, so its pass counts only where no rival can check.
        """
        await self._store_fees(was_refused=False)
        catalog, offer = self._deps.catalog, self._offer
        if self._named[0].contract_outputs or not catalog.has_rival(offer):
            self._note_finding(offer, attempt_id, right=True)
        passed = [each.checker for each in self._named]
        for version_id, refused_id in self._step.refused.items():
            version = self._task.versions[version_id]
            if all(n.checker in passed for n in named_for(version, offer.capability.id, catalog)):
                self._note_finding(version.offers[offer.capability.id], refused_id, right=False)
        self._step.refused = {}

    async def _note_refusal(self, attempt_id: str) -> None:
        """The order may be impossible, so for now it counts only in this customer's own routing."""
        await self._store_fees(was_refused=True)
        self._step.refused[self._offer.version_id] = attempt_id
        settlement.observe_checks(self._task, self._offer, self._deps, passed=False)

    async def _store_fees(self, *, was_refused: bool) -> None:
        async with self._deps.database.connection() as connection:
            await checker_fees.note(connection, self._fees, was_refused=was_refused)

    def _note_finding(self, offer: Offer, attempt_id: str, *, right: bool) -> None:
        settlement.note_finding(self._task, offer, attempt_id, "checker", self._deps, right=right)


def _key_of(*parts: object) -> str:
    """The same result again, as after a crash, finds the same verdict and the same fee."""
    return f"probe_{sha256(wire.encode(parts)).hexdigest()[:32]}"
