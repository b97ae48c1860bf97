"""Checking an order's result by a stored case that has the same input."""

from collections.abc import Callable
from typing import NamedTuple

from piecework.rules.attempt_results import FOUND_WRONG, AttemptResult
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.admission.checker import Checker, Requester
from piecework.server.catalog import cases, findings
from piecework.server.catalog.cases import CaseIndex, CaseSet
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.verification import is_right_answer
from piecework_routing.accuracy.evidence import Finding
from piecework_routing.offers import Offer

_FAILS_OWN_CASE = "The result is not the one that your own case expects."


class Match(NamedTuple):
    case_id: str
    is_key: bool


class AnswerKeys:
    def __init__(
        self, index: CaseIndex, catalog: Catalog, checker: Checker, database: Database, clock: Clock
    ) -> None:
        self._index = index
        self._catalog = catalog
        self._checker = checker
        self._database = database
        self._clock = clock
        #: Called for each step whose customer has cases of their own for its capability.
        self.on_order: Callable[[LiveTask, StepState, CaseSet], None] = lambda *_: None

    def matches(self, task: LiveTask, step: StepState, offer: Offer, input: Fields) -> list[Match]:
        """The cases that have this input. It runs on every attempt, and reads only memory."""
        if not self._index.sets or task.order.probe_for:
            return []
        customer_id, capability_id = task.order.account_id, offer.capability.id
        keys, own = self._index.of(OPERATOR.account_id, capability_id), None
        is_customers = customer_id != OPERATOR.account_id and not task.order.is_case_run
        if is_customers and (own := self._index.of(customer_id, capability_id)):
            self.on_order(task, step, own)
        if not (keys or own) or not (digest := cases.digest_of(input)):
            return []
        return [
            Match(case.id, each is keys)
            for each in (keys, own)
            if each and (case := each.outlines.get(digest)) and case.fits(offer)
            if each is own or self._keys_apply(task, offer)
        ]

    def _keys_apply(self, task: LiveTask, offer: Offer) -> bool:
        """A seller of the capability could otherwise order inputs to learn which are keys."""
        rivals, customer_id = self._catalog.offering(offer.capability.id), task.order.account_id
        return task.versions[offer.version_id].is_listed and (
            customer_id == OPERATOR.account_id
            or all(each.listing.seller_id != customer_id for each in rivals)
        )

    async def review(
        self,
        matches: list[Match],
        attempt: findings.AttemptId,
        customer_id: str,
        offer: Offer,
        result: AttemptResult,
    ) -> AttemptResult:
        who = Requester(customer_id, is_accepted=True)
        for match in matches:
            async with self._database.connection() as connection:
                case = await cases.load(connection, match.case_id)
            if not case or result.output is None:
                continue
            if await is_right_answer(result.output, case, offer.capability, self._checker, who):
                result.checked_by = list(dict.fromkeys([*result.checked_by, "answer_key"]))
            elif match.is_key:
                await self._count_miss(match.case_id, offer, attempt)
                return AttemptResult(outcome="rejected", detail=FOUND_WRONG)
            elif offer.capability.accepts_checks or await self._is_confirmed(match, customer_id):
                return AttemptResult(outcome="rejected", detail=FOUND_WRONG)
            else:
                result.flags += [_FAILS_OWN_CASE]
        return result

    async def _count_miss(self, case_id: str, offer: Offer, attempt: findings.AttemptId) -> None:
        """Once for each version, or a rival who knew one hard key could order it over and over."""
        now = self._clock.now()
        async with self._database.transaction() as connection:
            if await cases.load(connection, case_id, lock=True) and await cases.record(
                connection, case_id, offer, now, right=False
            ):
                finding = Finding.of(offer, source="answer_key", right=False, at=now.timestamp())
                await findings.add(connection, finding, [attempt], case_id)

    async def _is_confirmed(self, match: Match, customer_id: str) -> bool:
        """Whether the customer has paid another, admitted account for the expected answer.

        Until then a free refusal would tell them, for nothing, whether a guess was right.
        """
        async with self._database.connection() as connection:
            paid = await cases.paid_for_right_answer(connection, match.case_id)
        sellers = (version.listing for id in paid if (version := self._catalog.of_listing(id)))
        return any(each.admitted and each.seller_id != customer_id for each in sellers)
