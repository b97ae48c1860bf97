"""The operator's Stripe account, if there is one, and the inbox of its webhooks.

Each webhook is verified, stored, and then handled with retries until that succeeds.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import timedelta

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.clock import Clock
from piecework.server.db.database import Database, is_outage
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework_metering.payouts.tables import payouts
from piecework_metering.stripe import events
from piecework_metering.stripe.amounts import has_cents, step_micros
from piecework_metering.stripe.api import StripeApi, is_live_key, read_balance
from piecework_metering.stripe.errors import StripeApiError
from piecework_metering.stripe.events import StripeEvent, read_event
from piecework_metering.stripe.tables import stripe_mode
from piecework_metering.topups.tables import topups
from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError
from piecework_schemas.money import Money
from piecework_schemas.shared_settings import SharedSettings
from piecework_schemas.topups import PaymentSetup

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
#: Stripe waits for our response during the first try. Later tries must end within their lease.
_FIRST_TRY_SECONDS = 8
_LATER_TRY_SECONDS = 90
_RETRY_SECONDS = 10
_EVENTS_PER_RUN = 100
_LONGEST_PAUSE_SECONDS = 3_600
_LIVE = "Top-ups and payouts go through Stripe, with real money."
_SANDBOX = "Top-ups and payouts go through a Stripe sandbox, so no real money moves."
_NO_WEBHOOKS = " No webhook secret is set, so news from Stripe can take a day to reach the books."
_LIMITS_TOO_LOW = (
    " The limits of a top-up are the defaults, which are far too low for a currency with no cents."
    " The operator should change topup_minimum, topup_maximum and payout_minimum with:"
    " piecework settings set"
)


class StripeAccount:
    def __init__(self, settings: Settings) -> None:
        key = settings.stripe_key
        self.api = StripeApi(key, settings.stripe_url) if key else None
        listed = (settings.stripe_webhook_secrets or "").split(",")
        self.webhook_secrets = [secret.strip() for secret in listed if secret.strip()]
        self.handlers: dict[str, Handler] = {}
        self._currency = settings.currency

    async def start(self, stack: AsyncExitStack) -> None:
        if self.api:
            stack.push_async_callback(self.api.close)
            await self._check_currency(self.api)

    async def _check_currency(self, api: StripeApi) -> None:
        """Only warns, because tasks, top-ups and manual payouts all still work."""
        unchecked = "Stripe's settlement currency could not be checked. %s"
        try:
            async with asyncio.timeout(_START_CHECK_SECONDS):
                balance = await read_balance(api)
        except StripeApiError as error:
            log.warning(unchecked, error.detail)
        except TimeoutError:
            log.warning(unchecked, "Stripe did not answer.")
        else:
            if cause := balance.currency_problem(self._currency):
                log.warning("%s", cause)

    def require_api(self, way_out: str) -> StripeApi:
        if not self.api:
            raise Conflict(f"{WITHOUT_STRIPE} {way_out}")
        return self.api

    def on(self, *event_types: str, handler: Handler) -> None:
        """Registers a handler. It is called at least once, in any order, and again on an error."""
        self.handlers |= dict.fromkeys(event_types, handler)


async def require_same_mode(connection: AsyncConnection, stripe_key: str | None) -> None:
    if not stripe_key:
        return
    await refuse_other_mode(connection, stripe_key)
    mode = {"livemode": is_live_key(stripe_key)}
    row = insert(stripe_mode).values(sole=True, **mode)
    await connection.execute(row.on_conflict_do_update(index_elements=["sole"], set_=mode))


async def refuse_other_mode(connection: AsyncConnection, stripe_key: str) -> None:
    """Keeps sandbox and live money in separate books, or test money could be paid out for real."""
    is_live = is_live_key(stripe_key)
    was_live = await connection.scalar(select(stripe_mode.c.livemode))
    if was_live not in (None, is_live) and await connection.scalar(_HAS_MOVED_MONEY):
        kept, given = ("live", "sandbox") if was_live else ("sandbox", "live")
        raise Conflict(
            f"These books have money that moved under a {kept} key, and PIECEWORK_STRIPE_KEY is "
            f"a {given} one. Use a {kept} key, or start on a new database."
        )


class StripeInbox:
    def __init__(self, account: StripeAccount, database: Database, clock: Clock) -> None:
        self._account = account
        self._database = database
        self._clock = clock

    def start(self, background: BackgroundJobs) -> None:
        background.every(_RETRY_SECONDS, self.retry_due, name="StripeInbox.retry_due")

    async def receive(self, body: bytes, signature: str | None) -> None:
        """Once this returns, the event is stored, whether or not it could be handled yet."""
        api = self._account.require_api("It takes no events from Stripe.")
        if not await events.is_signed(body, signature or "", self._account.webhook_secrets):
            raise InvalidRequest(
                "Stripe-Signature is missing, is over five minutes old, or was not made for this "
                "body with a secret in PIECEWORK_STRIPE_WEBHOOK_SECRETS."
            )
        event = read_event(body)
        # A live Connect endpoint is also sent the events of test mode.
        if event.livemode != api.livemode or event.type not in self._account.handlers:
            return
        async with self._database.connection() as connection:
            is_due = await events.store(connection, event, self._clock.now())
        if is_due:
            await self._try(event, 1)

    async def retry_due(self) -> None:
        async with self._database.connection() as connection:
            await events.prune(connection, self._clock.now())
        for _ in range(_EVENTS_PER_RUN):
            async with self._database.connection() as connection:
                claimed = await events.claim(connection, self._clock.now())
            if not claimed:
                return
            await self._try(*claimed)

    async def _try(self, event: StripeEvent, number: int) -> None:
        error = await self._handle(event, _FIRST_TRY_SECONDS if number == 1 else _LATER_TRY_SECONDS)
        pause = timedelta(seconds=min(_RETRY_SECONDS * 2 ** (number - 1), _LONGEST_PAUSE_SECONDS))
        async with self._database.connection() as connection:
            if error:
                await events.postpone(connection, event, error, self._clock.now() + pause)
            else:
                await events.finish(connection, event)

    async def _handle(self, event: StripeEvent, seconds: float) -> str | None:
        """Returns the reason if the handler failed."""
        try:
            async with asyncio.timeout(seconds):
                await self._account.handlers[event.type](event)
        except PieceworkError as error:
            log.warning("Stripe's event %s will be tried again. %s", event.id, error.detail)
            return error.detail
        except Exception as error:
            if is_outage(error):
                return "Stripe or the database did not answer in time."
            log.exception("Stripe's event %s could not be handled", event.id)
            return "The marketplace failed. Its log has the cause."
        return None


def payment_setup(settings: Settings, shared: SharedSettings) -> PaymentSetup:
    if not settings.stripe_key:
        return PaymentSetup(mode="manual", summary=WITHOUT_STRIPE, currency=settings.currency)
    is_live = is_live_key(settings.stripe_key)
    warning = "" if settings.stripe_webhook_secrets else _NO_WEBHOOKS
    if not has_cents(settings.currency) and _has_default_limits(shared):
        warning += _LIMITS_TOO_LOW
    return PaymentSetup(
        mode="live" if is_live else "sandbox",
        summary=(_LIVE if is_live else _SANDBOX) + warning,
        currency=settings.currency,
        topup_minimum=shared.topup_minimum,
        topup_maximum=shared.topup_maximum,
        topup_step=Money(step_micros(settings.currency)),
    )


def _has_default_limits(shared: SharedSettings) -> bool:
    usual = SharedSettings()
    return (shared.topup_minimum, shared.topup_maximum) == (
        usual.topup_minimum,
        usual.topup_maximum,
    )
