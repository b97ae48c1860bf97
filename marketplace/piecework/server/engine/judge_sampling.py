"""Chooses which of the other results the judge sees, within the operator's budget for it."""

from random import Random

from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import loop_seconds
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.shared_settings import SettingsStore
from piecework_metering import judge_budget
from piecework_metering.rating import platform_cut
from piecework_routing.accuracy.records import Accuracy
from piecework_routing.offers import Offer

#: How many verdicts the whole marketplace may spend ahead of its revenue, on listings that are new
#: or suspect and that no rival can check.
_ADVANCE_VERDICTS = 24
#: The share of results that are sampled: of a trusted listing that has a rival, and of any other.
_ROUTINE_SHARE, _WATCHFUL_SHARE = 0.02, 0.1
#: How long an empty budget is believed, unless this process's own sales refill it sooner.
_EMPTY_SECONDS = 5


class JudgeSampling:
    def __init__(
        self,
        database: Database,
        shared: SettingsStore,
        catalog: Catalog,
        accuracy: Accuracy,
        random: Random,
    ) -> None:
        self._database = database
        self._shared = shared
        self._catalog = catalog
        self._accuracy = accuracy
        self._random = random
        #: By the size of the advance.
        self._empty_until: dict[int, float] = {}
        self._sales_since_empty = 0

    async def takes(self, offer: Offer) -> bool:
        """Whether this result is a sample. If so, its verdict has been counted as spent."""
        cost, is_in_doubt = self._shared.current.judge_cost, self._is_in_doubt(offer)
        has_advance = is_in_doubt and not self._catalog.has_rival(offer)
        advance = _ADVANCE_VERDICTS * cost if has_advance else 0
        if not self._may_have_budget(offer, advance):
            return False
        if not is_in_doubt and self._random.random() >= self._share_of(offer):
            return False
        with IgnoringOutage():
            async with self._database.connection() as connection:
                if await judge_budget.try_to_spend(connection, cost, self._basis_points, advance):
                    return True
        self._empty_until[advance] = loop_seconds() + _EMPTY_SECONDS
        self._sales_since_empty = int(offer.capability.price.base)
        return False

    async def count_verdict(self) -> None:
        """A verdict that a result had to have comes out of the same budget."""
        await self._add(self._shared.current.judge_cost)

    async def give_back(self) -> None:
        """A sample that an outage prevented has cost nothing."""
        await self._add(-self._shared.current.judge_cost)

    async def _add(self, cost: int) -> None:
        with IgnoringOutage():
            async with self._database.connection() as connection:
                await judge_budget.add(connection, cost)

    @property
    def _basis_points(self) -> int:
        return int(self._shared.current.judge_budget_percent * 100)

    def _may_have_budget(self, offer: Offer, advance: int) -> bool:
        """An estimate, which spares calls a query while the budget is empty."""
        settings = self._shared.current
        if not settings.judge_budget_percent:
            return False
        cut = platform_cut(self._sales_since_empty, settings.take_basis_points(None))
        self._sales_since_empty += offer.capability.price.base
        has_refilled = platform_cut(cut, self._basis_points) >= settings.judge_cost
        return has_refilled or loop_seconds() >= self._empty_until.get(advance, 0.0)

    def _is_in_doubt(self, offer: Offer) -> bool:
        """Whether it is on probation, or has yet to make up for a low score."""
        record = self._accuracy.of(offer)
        return not record or record.probation > 0 or "judge" in record.tests

    def _share_of(self, offer: Offer) -> float:
        is_routine = self._accuracy.standing(offer) == "trusted" and self._catalog.has_rival(offer)
        return _ROUTINE_SHARE if is_routine else _WATCHFUL_SHARE
