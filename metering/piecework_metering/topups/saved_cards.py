"""Stripe's requests for saving a card, and for charging it while its owner is away.

A charge takes two requests. The first makes a payment intent, which moves no money, so a lost
answer does no harm. The second confirms it, and Stripe lets one intent succeed only once. So
nothing here depends on an idempotency key, which Stripe may forget after a day.
"""

from typing import TYPE_CHECKING

from msgspec import Struct

from piecework_metering.stripe.amounts import to_minor
from piecework_metering.stripe.api import StripeApi
from piecework_metering.topups.checkout import OWNER_KEY, TOPUP_KEY

if TYPE_CHECKING:
    from stripe.params import PaymentIntentCreateParams
    from stripe.params.checkout import SessionCreateParams


class _Named(Struct):
    id: str


class _Card(Struct):
    brand: str
    last4: str


class SavedCard(Struct):
    id: str
    card: _Card

    @property
    def label(self) -> str:
        return f"{self.card.brand.capitalize()} ending in {self.card.last4}"


class _SetupIntent(Struct):
    status: str
    payment_method: SavedCard | None = None


class SetupSession(Struct):
    id: str
    status: str | None = None
    url: str | None = None
    setup_intent: _SetupIntent | None = None

    @property
    def saved(self) -> SavedCard | None:
        intent = self.setup_intent
        return intent.payment_method if intent and intent.status == "succeeded" else None


class SavedCards:
    def __init__(self, api: StripeApi) -> None:
        self._api = api

    async def add_customer(self, owner_id: str) -> str:
        made = await self._api.ask(
            lambda client: client.v1.customers.create_async({"metadata": {OWNER_KEY: owner_id}}),
            _Named,
        )
        return made.id

    async def delete_customer(self, customer_id: str) -> None:
        """Its cards go with it. Its payments stay, and can still be refunded."""
        await self._api.ask(lambda client: client.v1.customers.delete_async(customer_id), _Named)

    async def open_setup(self, customer_id: str, mandate: str, return_url: str) -> SetupSession:
        """`mandate` stands beside the button that saves the card."""
        asked: SessionCreateParams = {
            "mode": "setup",
            "customer": customer_id,
            "allowed_payment_method_types": ["card"],
            "managed_payments": {"enabled": False},
            "custom_text": {"submit": {"message": mandate}},
            "success_url": return_url,
            "cancel_url": return_url,
            "expand": ["setup_intent.payment_method"],
        }
        return await self._api.ask(
            lambda client: client.v1.checkout.sessions.create_async(asked), SetupSession
        )

    async def setup(self, session_id: str) -> SetupSession:
        return await self._api.ask(
            lambda client: client.v1.checkout.sessions.retrieve_async(
                session_id, {"expand": ["setup_intent.payment_method"]}
            ),
            SetupSession,
        )

    async def prepare(
        self,
        topup_id: str,
        amount: int,
        currency: str,
        *,
        owner_id: str | None,
        customer_id: str,
        card_id: str,
    ) -> str:
        """Makes a payment intent, and returns its id. With no owner, no books would credit it."""
        asked: PaymentIntentCreateParams = {
            "amount": to_minor(amount, currency),
            "currency": currency.lower(),
            "customer": customer_id,
            "payment_method": card_id,
            "allowed_payment_method_types": ["card"],
            "description": "Automatic top-up",
            "metadata": {TOPUP_KEY: topup_id} | ({OWNER_KEY: owner_id} if owner_id else {}),
        }
        made = await self._api.ask(
            lambda client: client.v1.payment_intents.create_async(asked), _Named
        )
        return made.id

    async def confirm(self, payment_id: str) -> None:
        await self._api.ask(
            lambda client: client.v1.payment_intents.confirm_async(
                payment_id, {"off_session": True}
            ),
            _Named,
        )

    async def cancel(self, payment_id: str) -> None:
        await self._api.ask(
            lambda client: client.v1.payment_intents.cancel_async(payment_id), _Named
        )
