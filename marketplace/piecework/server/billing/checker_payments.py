"""Pays checkers. A periodic job does it, so that a task's commit locks no second seller's books."""

import asyncio
from collections.abc import Callable

from piecework.server.billing.context import BillingContext
from piecework.server.jobs import BackgroundJobs
from piecework_metering import checker_fees

#: How late fees can be whose process died before it had paid them.
_POLL_SECONDS = 60
#: After a payment, further fees are collected for this long into the next.
_GATHER_SECONDS = 1


class CheckerPayments:
    def __init__(self, context: BillingContext) -> None:
        self._context = context
        self.pay_soon: Callable[[], None] = lambda: None

    def start(self, background: BackgroundJobs) -> None:
        self.pay_soon = background.every(
            _POLL_SECONDS, self.pay_covered, name="CheckerPayments.pay_covered"
        )
        self.pay_soon()

    async def pay_covered(self) -> None:
        has_more = True
        while has_more:
            async with self._context.database.transaction() as connection:
                has_more = await checker_fees.pay_covered(connection, self._context.clock.now())
        await asyncio.sleep(_GATHER_SECONDS)
