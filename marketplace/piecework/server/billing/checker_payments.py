"""Pays checkers. A periodic job does it, so that a task's commit locks no second seller's books."""

from piecework.server.billing.context import BillingContext
from piecework.server.jobs import BackgroundJobs
from piecework_metering import checker_fees

_POLL_SECONDS = 1


class CheckerPayments:
    def __init__(self, context: BillingContext) -> None:
        self._context = context

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.pay_covered, name="CheckerPayments.pay_covered")

    async def pay_covered(self) -> None:
        has_more = True
        while has_more:
            async with self._context.database.transaction() as connection:
                has_more = await checker_fees.pay_covered(connection, self._context.clock.now())
