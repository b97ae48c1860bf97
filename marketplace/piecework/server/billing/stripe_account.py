"""The operator's account at Stripe, if there is one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.settings import Settings
from piecework_metering.payouts.tables import payouts
from piecework_metering.stripe_link.balances import read_balance
from piecework_metering.stripe_link.events import StripeEvent
from piecework_metering.stripe_link.faults import StripeFault
from piecework_metering.stripe_link.link import StripeLink, is_live_key
from piecework_metering.topups.tables import stripe_mode, topups
from piecework_schemas.errors import Conflict

log = logging.getLogger(__name__)

Handler = Callable[[StripeEvent], Awaitable[object]]

WITHOUT_STRIPE = (
    "This marketplace has no Stripe key, so it runs on the operator's credits and manual payouts."
)
#: A server starts without Stripe's answer after this long.
_START_CHECK_SECONDS = 10
_HAS_MOVED_MONEY = select(
    exists().where(topups.c.status.in_(("processing", "paid")))
    | exists().where(payouts.c.destination.is_not(None), payouts.c.status != "failed")
)


class StripeAccount:
    def __init__(self, settings: Settings) -> None:
        key = settings.stripe_key
        self.link = StripeLink(key, settings.stripe_url) if key else None
        listed = (settings.stripe_webhook_secrets or "").split(",")
        self.webhook_secrets = [secret.strip() for secret in listed if secret.strip()]
        self.handlers: dict[str, Handler] = {}
        self._currency = settings.currency

    async def start(self, stack: AsyncExitStack) -> None:
        if self.link:
            stack.push_async_callback(self.link.close)
            await self._check_currency(self.link)

    async def _check_currency(self, link: StripeLink) -> None:
        """The server starts anyway: tasks, top-ups and payouts by hand all still work."""
        unchecked = "Stripe's settlement currency could not be checked. %s"
        try:
            async with asyncio.timeout(_START_CHECK_SECONDS):
                balance = await read_balance(link)
        except StripeFault as fault:
            log.warning(unchecked, fault.detail)
        except TimeoutError:
            log.warning(unchecked, "Stripe did not answer.")
        else:
            if cause := balance.currency_fault(self._currency):
                log.warning("%s", cause)

    def require_link(self, way_out: str) -> StripeLink:
        if not self.link:
            raise Conflict(f"{WITHOUT_STRIPE} {way_out}")
        return self.link

    def on(self, *event_types: str, handler: Handler) -> None:
        """Have such events stored and handled: at least once, in any order, again on an error."""
        self.handlers |= dict.fromkeys(event_types, handler)


async def require_same_mode(connection: AsyncConnection, stripe_key: str | None) -> None:
    if not stripe_key:
        return
    await refuse_other_mode(connection, stripe_key)
    mode = {"livemode": is_live_key(stripe_key)}
    row = insert(stripe_mode).values(sole=True, **mode)
    await connection.execute(row.on_conflict_do_update(index_elements=["sole"], set_=mode))


async def refuse_other_mode(connection: AsyncConnection, stripe_key: str) -> None:
    """A sandbox's money and real money never share books, or the one is paid out as the other."""
    is_live = is_live_key(stripe_key)
    was_live = await connection.scalar(select(stripe_mode.c.livemode))
    if was_live not in (None, is_live) and await connection.scalar(_HAS_MOVED_MONEY):
        kept, given = ("live", "sandbox") if was_live else ("sandbox", "live")
        raise Conflict(
            f"These books have money that moved under a {kept} key, and PIECEWORK_STRIPE_KEY is "
            f"a {given} one. Use a {kept} key, or start on a new database."
        )
