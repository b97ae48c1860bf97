"""Turning an automatic top-up on and off."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace
from sqlalchemy.dialects.postgresql import insert

from piecework.server.accounts import members
from piecework.server.accounts.callers import Caller
from piecework.server.billing.auto_topups import state
from piecework.server.billing.context import BillingContext
from piecework.server.billing.topups import TopUps
from piecework.server.db import recovery_log
from piecework.server.db.tables.billing import auto_topups
from piecework_metering.stripe.errors import StripeApiError, StripeRefusal
from piecework_metering.topups.saved_cards import SavedCards
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import in_words
from piecework_schemas.topups import AutoTopUp, AutoTopUpRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AutoTopUps:
    context: BillingContext
    topups: TopUps

    async def get(self, caller: Caller) -> AutoTopUp:
        """While a card is awaited it asks Stripe, in case the webhook is late."""
        caller.require("read")
        if (stored := await self._find(caller.account_id)) and stored.session_id:
            with suppress(StripeApiError):
                await state.follow_setup(self.context, stored.session_id)
        return await self.last_known(caller)

    async def last_known(self, caller: Caller) -> AutoTopUp:
        caller.require("read")
        shown = await self._view(caller.account_id)
        # Whoever has the address can choose the card.
        may_pay = "manage" in caller.scopes or (caller.role == "billing" and caller.is_in_person)
        return shown if may_pay else replace(shown, url=None)

    async def put(self, caller: Caller, asked: AutoTopUpRequest, origin: str) -> AutoTopUp:
        """Without a saved card, it waits until one is saved at the `url`."""
        caller.require_billing()
        async with self.context.database.connection() as connection:
            await members.require_no_factor_bypassed(connection, caller)
        self._cards()
        self.topups.require_within_limits(asked.amount)
        before, now = await self._find(caller.account_id), self.context.clock.now()
        values: dict[str, object] = {
            **{
                name: int(getattr(asked, name)) for name in ("threshold", "amount", "monthly_limit")
            },
            "status": "on",
            "reason": None,
            "due_at": now,
            "consented_at": now,
            "consented_by": caller.key_id,
        }
        if asked.new_card or not (before and before.payment_method):
            values |= await self._await_card(caller, asked, before, origin)
        elif before:
            values |= {name: getattr(before, name) for name in ("stripe_customer", *state.NO_CARD)}
        row = insert(auto_topups).values(account_id=caller.account_id, **values)
        async with self.context.database.transaction() as connection:
            await connection.execute(
                row.on_conflict_do_update(index_elements=["account_id"], set_=values)
            )
            await recovery_log.note(connection, "auto_topup_changed", [caller.account_id])
        return await self._view(caller.account_id)

    async def turn_off(self, caller: Caller) -> None:
        caller.require_billing()
        await self.forget_card(caller.account_id)

    async def forget_card(self, account_id: str) -> None:
        """It is off from the commit on, whether or not Stripe can be reached."""
        async with self.context.database.transaction() as connection:
            if not (stored := await state.find(connection, account_id, lock=True)):
                return
            off = {"status": "off", "reason": None, "stripe_customer": None}
            await state.change(connection, account_id, **off, **state.NO_CARD, **state.NO_SESSION)
            await recovery_log.note(connection, "auto_topup_changed", [account_id])
        if stored.stripe_customer and self.context.stripe.api:
            try:
                await self._cards().delete_customer(stored.stripe_customer)
            except StripeApiError as error:
                log.warning(
                    "Delete %s in Stripe's dashboard. %s", stored.stripe_customer, error.detail
                )

    async def _await_card(
        self, caller: Caller, asked: AutoTopUpRequest, before: state.Stored | None, origin: str
    ) -> dict[str, object]:
        cards, back = self._cards(), f"{self.context.settings.origin(origin)}/billing"
        try:
            customer = (before and before.stripe_customer) or await cards.add_customer(
                caller.account_id
            )
            session = await cards.open_setup(customer, self._mandate(asked), back)
        except StripeRefusal as refusal:
            raise InvalidRequest(f"{refusal.detail} Turn it off, and then try again.") from None
        waiting = {"status": "needs_card", "session_id": session.id, "url": session.url}
        return {**waiting, "stripe_customer": customer, **state.NO_CARD}

    def _mandate(self, asked: AutoTopUpRequest) -> str:
        amount, threshold, limit = (
            in_words(each, self.context.settings.currency)
            for each in (asked.amount, asked.threshold, asked.monthly_limit)
        )
        return (
            f"You allow {self.context.shared.site.issuer} to charge this card {amount} whenever "
            f"your wallet is below {threshold}, up to {limit} a month, until you turn this off."
        )

    async def _find(self, account_id: str) -> state.Stored | None:
        async with self.context.database.connection() as connection:
            return await state.find(connection, account_id)

    async def _view(self, account_id: str) -> AutoTopUp:
        async with self.context.database.connection() as connection:
            return await state.view(connection, account_id, self.context.clock.now())

    def _cards(self) -> SavedCards:
        return SavedCards(self.context.stripe.require_api("It cannot charge a card."))
