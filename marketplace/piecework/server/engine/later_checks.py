"""Cross-checks after delivery. Each further answer is a probe, which carries the case so far."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct

from piecework.server.catalog.findings import AttemptId, Statement
from piecework.server.tasks import probes
from piecework.server.tasks.probes import Probe
from piecework.server.tasks.state import Fields
from piecework_routing.accuracy.cases import Answer, Case
from piecework_routing.accuracy.digests import InputDigest, OutputDigest
from piecework_routing.offers import Offer
from piecework_schemas import limits


class LaterCheck(Struct, frozen=True, kw_only=True):
    """A `Case` as it is stored, with version ids for its offers. The first answer was delivered."""

    step_id: str
    customer_id: str
    input: InputDigest
    input_size: int | None
    answers: list[tuple[str, OutputDigest]]
    attempts: list[AttemptId]
    failures: set[str]
    rivals: list[str]

    @classmethod
    def of(
        cls, step_id: str, case: Case, rivals: Iterable[Offer], attempts: list[AttemptId]
    ) -> "LaterCheck":
        return cls(
            step_id=step_id,
            customer_id=case.customer_id,
            input=case.input,
            input_size=case.input_size,
            answers=[(answer.offer.version_id, answer.values) for answer in case.answers],
            attempts=attempts,
            failures=case.failures,
            rivals=[offer.version_id for offer in rivals],
        )

    @property
    def task_id(self) -> str:
        return self.attempts[0][0]

    def case(self, offers: Mapping[str, Offer]) -> Case:
        answers = [Answer(offers[id], values) for id, values in self.answers]
        return Case(self.customer_id, self.input, False, self.input_size, answers, self.failures)


def statement(check: LaterCheck, offer: Offer, input: Fields, now: datetime) -> Statement:
    """Queues the next question. A new check is dropped if its rival has enough waiting."""
    probe = Probe(
        "agreement",
        offer.version_id,
        offer.capability.id,
        input,
        context=check,
        customer_id=check.customer_id,
        origin_id=check.task_id,
    )
    is_new = len(check.answers) == 1
    return probes.statement(probe, now, most_waiting=limits.PROBES_AT_ONCE if is_new else None)
