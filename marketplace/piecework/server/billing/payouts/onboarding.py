"""Stripe Connect onboarding: each seller gets one account, and fills in Stripe's form for it."""

from piecework.server.accounts import accounts, members
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework_metering.payouts import connect
from piecework_metering.payouts.connect import Recipient
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import StripeRefusal
from piecework_metering.stripe.events import StripeEvent
from piecework_schemas.errors import Conflict, InvalidRequest, TryLater
from piecework_schemas.payouts import OnboardingLink, OnboardingRequest, PayoutAccount

EVENTS = (
    "v2.core.account[configuration.recipient].capability_status_updated",
    "v2.core.account[configuration.recipient].updated",
    "v2.core.account.closed",
)


class PayoutAccounts:
    def __init__(self, context: BillingContext) -> None:
        self._context = context

    async def status(self, caller: Caller, account: str | None = None) -> PayoutAccount:
        """Asks Stripe each time, so that a missed event cannot leave the status stale."""
        async with self._context.database.connection() as connection:
            owner_id = (await accounts.readable(connection, caller, account)).id
        self._api()
        if not (recipient := await self._refreshed(await self._stored(owner_id))):
            return PayoutAccount("none")
        checked_at = recipient.checked_at if recipient.stripe_id else None
        return PayoutAccount(recipient.status, recipient.stripe_id, checked_at)

    async def awaits_seller(self, caller: Caller) -> bool:
        """Whether they have Stripe's form still to finish, as far as is known. It asks nobody."""
        recipient = await self._stored(caller.account_id)
        return not recipient or recipient.status in ("closed", "opening", "restricted")

    async def onboard(self, caller: Caller, asked: OnboardingRequest, home: str) -> OnboardingLink:
        """`home` is where Stripe sends the seller back to, unless they name another address."""
        caller.require_billing()
        async with self._context.database.connection() as connection:
            await members.require_no_factor_bypassed(connection, caller)
        try:
            stripe_id = await self._account_of(caller, asked)
            return await connect.onboarding_link(self._api(), stripe_id, asked.return_url or home)
        except StripeRefusal as refusal:
            raise InvalidRequest(refusal.detail) from None

    async def destination(self, owner_id: str) -> str | None:
        """The account that may be paid. Stripe is asked only about one that was not yet active."""
        recipient = await self._stored(owner_id)
        if recipient and recipient.status != "active":
            recipient = await self._refreshed(recipient)
        return recipient.stripe_id if recipient and recipient.status == "active" else None

    async def check(self, stripe_id: str | None) -> None:
        async with self._context.database.connection() as connection:
            recipient = await connect.at_stripe(connection, stripe_id) if stripe_id else None
        await self._refreshed(recipient)

    async def handle_event(self, event: StripeEvent) -> None:
        await self.check(event.object_id)

    async def _account_of(self, caller: Caller, asked: OnboardingRequest) -> str:
        self._api()
        recipient, is_new = await self._refreshed(await self._stored(caller.account_id)), False
        if not recipient or recipient.status == "closed":
            recipient, is_new = await self._reserve(caller, asked)
        stripe_id = recipient.stripe_id or await self._open(recipient, caller.account_name, is_new)
        if asked.country and asked.country.upper() != recipient.country:
            raise Conflict(
                f"Your account at Stripe is in {recipient.country}. For another country, "
                f"ask the operator to close {stripe_id} first."
            )
        return stripe_id

    async def _reserve(self, caller: Caller, asked: OnboardingRequest) -> tuple[Recipient, bool]:
        if not (asked.email and asked.country):
            raise InvalidRequest("To open your account at Stripe, give an email and a country.")
        country, now = asked.country.upper(), self._context.clock.now()
        async with self._context.database.transaction() as connection:
            return await connect.reserve(connection, caller.account_id, asked.email, country, now)

    async def _open(self, recipient: Recipient, name: str, is_new: bool) -> str:
        """A retry searches first, as Stripe may have forgotten the idempotency key.

        A new reservation does not search, as Stripe's list may lag behind.
        """
        found = None if is_new else await connect.find_account(self._api(), recipient)
        stripe_id = found or await self._create(recipient, name)
        async with self._context.database.connection() as connection:
            await connect.record_status(
                connection, recipient, stripe_id, "restricted", recipient.checked_at
            )
            if not await connect.at_stripe(connection, stripe_id):
                raise TryLater("Another request changed your account at Stripe. Ask again.")
        return stripe_id

    async def _create(self, recipient: Recipient, name: str) -> str:
        try:
            return await connect.open_account(self._api(), recipient, name)
        except StripeRefusal:
            async with self._context.database.connection() as connection:
                await connect.withdraw(connection, recipient)
            raise

    async def _refreshed(self, recipient: Recipient | None) -> Recipient | None:
        if not (recipient and recipient.stripe_id):
            return recipient
        asked_at = self._context.clock.now()
        status = await connect.status_of(self._api(), recipient.stripe_id)
        async with self._context.database.connection() as connection:
            await connect.record_status(
                connection, recipient, recipient.stripe_id, status, asked_at
            )
        return await self._stored(recipient.owner_id)

    async def _stored(self, owner_id: str) -> Recipient | None:
        async with self._context.database.connection() as connection:
            return await connect.of_owner(connection, owner_id)

    def _api(self) -> StripeApi:
        return self._context.stripe.require_api("Tell the operator where to pay you.")
