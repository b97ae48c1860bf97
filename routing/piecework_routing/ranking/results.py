"""The result of ranking offers, and the summary of it that is stored with a task."""

from enum import Enum

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import ExclusionReason
from piecework_routing.ranking.estimates import Estimate
from piecework_schemas.requests import Preference

#: A summary names at most this many ranked offers, and as many excluded ones.
_SUMMARY_OFFERS = 8


class Capacity(Enum):
    """Whether an offer's instances could take a step now."""

    FREE = "free"
    BUSY = "busy"
    ABSENT = "absent"


class Ranked(Struct, gc=False):
    """An offer that may take the step."""

    offer: Offer
    estimate: Estimate
    #: Orders the offers within a tier, apart from trials. Lower is better.
    penalty: float
    busy: bool
    #: Whether it has ever been timed. If not, it is ranked as if as slow as its slowest rival.
    timed: bool
    #: Whether it is back from a cool-down, and so goes last unless this step is its probe.
    on_probation: bool
    #: Whether it was put first so that the router learns about it.
    trial: bool = False
    #: Whether the customer has included calls to use on it.
    prepaid: bool = False
    #: Whether the customer checks the output, and would pay it for a result that fails.
    ignores_checks: bool = False
    #: Whether its results have lately failed this customer's checks.
    fails_checks: bool = False
    #: How far back the customer's own complaints and cases put it. See `opinions.demotion`.
    demotion: int = 0
    #: Whether its answers have lately been found wrong.
    is_suspect: bool = False

    @property
    def tier(self) -> tuple[int, bool, bool]:
        """A lower tier goes first, whatever the penalties."""
        return self.demotion, not self.prepaid, self.ignores_checks


class Excluded(Struct, frozen=True, gc=False):
    """An offer that may not take the step."""

    offer: Offer
    reason: ExclusionReason
    #: When its cool-down ends.
    retry_at: float | None = None


class Considered(Struct, frozen=True, array_like=True, gc=False):
    """A ranked offer in a summary."""

    listing: str
    cost: int
    milliseconds: int | None
    success_percent: int
    quality_percent: int
    busy: bool
    on_probation: bool
    trial: bool
    prepaid: bool = False
    ignores_checks: bool = False
    fails_checks: bool = False
    demotion: int = 0
    is_suspect: bool = False
    fails_examples: bool = False


class RankingSummary(Struct, frozen=True, array_like=True, gc=False):
    """Enough of a ranking to explain it later."""

    prefer: Preference
    ranked: list[Considered]
    excluded: list[tuple[str, ExclusionReason]]
    #: How many more offers there were.
    omitted: int


class Ranking(Struct, frozen=True, gc=False):
    """Every offer, either ranked, best first, or excluded."""

    prefer: Preference
    ranked: list[Ranked]
    excluded: list[Excluded]

    @property
    def retry_at(self) -> float | None:
        """When the first of the offers that are cooling down comes back."""
        return min((out.retry_at for out in self.excluded if out.retry_at), default=None)

    def summary(self) -> RankingSummary:
        ranked = [_considered(entry) for entry in self.ranked[:_SUMMARY_OFFERS]]
        excluded: list[tuple[str, ExclusionReason]] = [
            (out.offer.listing, out.reason) for out in self.excluded if out.reason != "not_pinned"
        ]
        omitted = len(self.ranked) - len(ranked) + max(0, len(excluded) - _SUMMARY_OFFERS)
        return RankingSummary(self.prefer, ranked, excluded[:_SUMMARY_OFFERS], omitted)


def _considered(entry: Ranked) -> Considered:
    estimate = entry.estimate
    return Considered(
        entry.offer.listing,
        estimate.cost,
        round(estimate.seconds * 1000) if entry.timed else None,
        round(estimate.success * 100),
        round(estimate.quality * 100),
        entry.busy,
        entry.on_probation,
        entry.trial,
        entry.prepaid,
        entry.ignores_checks,
        entry.fails_checks,
        entry.demotion,
        entry.is_suspect,
        entry.offer.fails_examples,
    )
