"""Stripe's webhooks: verified, stored, then handled until that succeeds."""

import asyncio
import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from piecework.server.background import Background
from piecework.server.store.database import is_outage
from piecework_metering.stripe_link.events import StripeEvent, read_event
from piecework_metering.stripe_link.link import is_signed
from piecework_metering.topups import inbox
from piecework_schemas.errors import InvalidRequest, PieceworkError

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

log = logging.getLogger(__name__)

#: The first try keeps Stripe waiting for its answer. Later ones must end within their lease.
_FIRST_TRY_SECONDS = 8
_LATER_TRY_SECONDS = 90
_ROUND_SECONDS = 10
_EVENTS_PER_ROUND = 100
_LONGEST_PAUSE_SECONDS = 3_600


class StripeInbox:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market

    def start(self, background: Background) -> None:
        background.every(_ROUND_SECONDS, self.retry_due, name="StripeInbox.retry_due")

    async def receive(self, body: bytes, signature: str | None) -> None:
        """Once this returns the event is safe, whether or not it could be handled yet."""
        market = self._market
        link = market.stripe.require_link("It takes no events from Stripe.")
        if not await is_signed(body, signature or "", market.stripe.webhook_secrets):
            raise InvalidRequest(
                "Stripe-Signature is missing, is over five minutes old, or was not made for this "
                "body with a secret in PIECEWORK_STRIPE_WEBHOOK_SECRETS."
            )
        event = read_event(body)
        # A live Connect endpoint is also sent the events of test mode.
        if event.livemode != link.livemode or event.type not in market.stripe.handlers:
            return
        async with market.database.connection() as connection:
            is_due = await inbox.store(connection, event, market.clock.now())
        if is_due:
            await self._try(event, 1)

    async def retry_due(self) -> None:
        database, clock = self._market.database, self._market.clock
        async with database.connection() as connection:
            await inbox.clear_old(connection, clock.now())
        for _ in range(_EVENTS_PER_ROUND):
            async with database.connection() as connection:
                claimed = await inbox.claim(connection, clock.now())
            if not claimed:
                return
            await self._try(*claimed)

    async def _try(self, event: StripeEvent, number: int) -> None:
        error = await self._handle(event, _FIRST_TRY_SECONDS if number == 1 else _LATER_TRY_SECONDS)
        pause = timedelta(seconds=min(_ROUND_SECONDS * 2 ** (number - 1), _LONGEST_PAUSE_SECONDS))
        async with self._market.database.connection() as connection:
            if error:
                await inbox.postpone(connection, event, error, self._market.clock.now() + pause)
            else:
                await inbox.finish(connection, event)

    async def _handle(self, event: StripeEvent, seconds: float) -> str | None:
        """Why it failed, if it did."""
        try:
            async with asyncio.timeout(seconds):
                await self._market.stripe.handlers[event.type](event)
        except PieceworkError as error:
            log.warning("Stripe's event %s will be tried again. %s", event.id, error.detail)
            return error.detail
        except Exception as error:
            if is_outage(error):
                return "Stripe or the database did not answer in time."
            log.exception("Stripe's event %s could not be handled", event.id)
            return "The marketplace failed. Its log has the cause."
        return None
