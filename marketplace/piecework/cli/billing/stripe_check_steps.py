"""The steps of `stripe-check`. They use the marketplace's own requests, and keep no books."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from piecework.cli.doctor.results import CheckResult, fault, ok, skipped
from piecework.cli.doctor.stripe import check_settlement_currency
from piecework_metering.payouts import connect, transfers
from piecework_metering.payouts.connect import Recipient
from piecework_metering.stripe.amounts import has_cents, to_minor
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import OutcomeUnknown, StripeApiError, StripeRefusal
from piecework_metering.topups.checkout import Checkout, CheckoutSession
from piecework_metering.topups.records import Payment
from piecework_metering.topups.saved_cards import SavedCards, SetupSession
from piecework_schemas.money import MICROS_PER_UNIT, Money
from piecework_schemas.names import new_id
from piecework_schemas.payouts import OnboardingLink, RecipientStatus

POLL_SECONDS = 3.0
#: Where Stripe's pages send the browser afterwards. No marketplace is running to go back to.
_RETURN_URL = "https://dashboard.stripe.com/"
#: Stripe's test card whose payments are available at once, and the same card as a payment method.
_TEST_CARD = "4000 0000 0000 0077"
_TEST_PAYMENT_METHOD = "pm_card_bypassPending"
_UNFINISHED = ("restricted", "pending")

_PERMISSIONS = (
    "Use the sandbox's secret key, or give the restricted key the permissions that your "
    "marketplace's /docs/payments lists."
)
_CONNECT = (
    "In Stripe's dashboard, turn on Connect for this sandbox, and complete the platform profile "
    "as a marketplace that is liable for its sellers' losses. Check --country too."
)
_LOGS = "The request and Stripe's answer are in the dashboard, under Workbench and then Logs."
#: What to do about a refusal, by step.
_ADVICE = {
    "Stripe balance": _PERMISSIONS,
    "Checkout": "In Stripe's dashboard, name the business and turn on cards for this currency.",
    "Test payment": "The key must be allowed to write payment intents.",
    "Card page": "The key must be allowed to write customers and Checkout sessions.",
    "Saved card": "The key must be allowed to read setup intents and payment methods.",
    "Card charge": f"Save the card {_TEST_CARD}, which needs no authentication.",
    "Seller account": _CONNECT,
    "Onboarding": _CONNECT,
    "Transfer": (
        "The sandbox needs an available balance in this currency, and the seller's country must "
        "be one that the platform may send money to."
    ),
}


class _Object(Struct):
    id: str
    status: str | None = None
    country: str | None = None


class SandboxCheck:
    """`report` is given each step's result, and `ask` what a person must do."""

    def __init__(
        self,
        api: StripeApi,
        currency: str,
        report: Callable[[CheckResult], None],
        ask: Callable[[str], None],
    ) -> None:
        self._api, self._checkout = api, Checkout(api)
        self._cards = SavedCards(api)
        self._currency, self._report, self._ask = currency, report, ask
        # Above Stripe's minimum charge in every currency.
        self._amount = Money((200 if has_cents(currency) else 20_000) * MICROS_PER_UNIT)
        self._part = Money(self._amount // 4)
        self._deadline = 0.0
        self._session: CheckoutSession | None = None
        self._card_page = SetupSession("")
        self._customer_id = ""
        self._test_payment_id = self._topup_payment_id = self._seller_id = ""

    async def run(self, country: str | None, seller_id: str | None, wait_seconds: float) -> None:
        try:
            if await self._reaches_stripe():
                await self._run(country, seller_id, wait_seconds)
        finally:
            await self._forget_customer()
            await self._api.close()

    async def _reaches_stripe(self) -> bool:
        """The other steps are worth trying with a wrong currency, but not with a wrong key."""
        try:
            self._report(await check_settlement_currency(self._api, self._currency))
        except StripeApiError as failure:
            self._report(_failed("Stripe balance", failure))
            return False
        return True

    async def _run(self, country: str | None, seller_id: str | None, wait_seconds: float) -> None:
        has_page = await self._step("Checkout", self._open_checkout)
        is_funded = await self._step("Test payment", self._pay_by_test_card)
        await self._step("Refund", self._refund_test_payment, can_run=is_funded)
        has_card_page = await self._step("Card page", self._open_card_page)
        has_seller = await self._step(
            "Seller account", lambda: self._find_seller(country, seller_id)
        )
        self._deadline = asyncio.get_running_loop().time() + wait_seconds

        async def top_up() -> None:
            is_paid = await self._step("Top-up", self._await_payment, can_run=has_page)
            await self._step("Top-up refund", self._refund_topup, can_run=is_paid)

        async def top_up_automatically() -> None:
            is_saved = await self._step("Saved card", self._await_card, can_run=has_card_page)
            await self._step("Card charge", self._charge_card, can_run=is_saved)

        async def pay_out() -> None:
            is_active = await self._step("Onboarding", self._await_onboarding, can_run=has_seller)
            await self._step("Transfer", self._transfer, can_run=is_active)

        await asyncio.gather(top_up(), top_up_automatically(), pay_out())

    async def _step(
        self, name: str, work: Callable[[], Awaitable[str]], *, can_run: bool = True
    ) -> bool:
        try:
            if not can_run:
                raise _NotTried("It needs an earlier step, which did not pass.")
            result = ok(name, await work())
        except _NotTried as reason:
            result = skipped(name, str(reason))
        except _Unexpected as cause:
            result = fault(name, f"{cause} {_LOGS}")
        except StripeApiError as failure:
            result = _failed(name, failure)
        self._report(result)
        return result.status == "ok"

    async def _open_checkout(self) -> str:
        self._session = await self._checkout.open(
            _new_id(), self._amount, self._currency, title="Sandbox check", return_url=_RETURN_URL
        )
        self._require_amount(self._session.payment())
        if not self._session.url:
            raise _Unexpected("Stripe opened a session that has no payment page.")
        return f"Stripe opened a payment page for {self._shown(self._amount)}."

    async def _pay_by_test_card(self) -> str:
        """Stripe's payment page cannot be paid through the API, but a payment intent can."""
        paid = await self._api.ask(
            lambda client: client.v1.payment_intents.create_async(
                {
                    "amount": to_minor(self._amount, self._currency),
                    "currency": self._currency.lower(),
                    "payment_method": _TEST_PAYMENT_METHOD,
                    "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
                    "confirm": True,
                }
            ),
            _Object,
        )
        if paid.status != "succeeded":
            raise _Unexpected(f"The test card's payment {paid.id} is {paid.status}.")
        self._test_payment_id = paid.id
        return f"A test card paid {self._shown(self._amount)}, to fund the refund and the transfer."

    async def _refund_test_payment(self) -> str:
        """It is sent twice, as it would be after a lost answer."""
        asked = (self._test_payment_id, _new_id(), self._part, self._currency)
        first, again = [(await self._checkout.refund(*asked)).refund() for _ in range(2)]
        if first.id != again.id:
            raise _Unexpected(f"One request made two refunds, {first.id} and {again.id}.")
        if first.status == "failed" or first.amount != self._part:
            raise _Unexpected(f"{first.id} is {first.status}, for {self._shown(first.amount)}.")
        return f"{self._shown(self._part)} was refunded once, though it was asked for twice."

    async def _find_seller(self, country: str | None, seller_id: str | None) -> str:
        if seller_id:
            if await connect.status_of(self._api, seller_id) == "closed":
                raise _Unexpected("This sandbox has no such open account. Omit --stripe-account.")
            self._seller_id = seller_id
            return f"Stripe has the account {seller_id}."
        seller = Recipient(
            owner_id="",
            id=_new_id(),
            email="seller@example.com",
            country=(country or await self._platform_country()).upper(),
            stripe_id=None,
            status="opening",
            checked_at=datetime.now(UTC),
        )
        self._seller_id = await connect.open_account(self._api, seller, "Sandbox check")
        return (
            f"Stripe opened an account in {seller.country}. "
            f"To use it again, give: --stripe-account {self._seller_id}"
        )

    async def _platform_country(self) -> str:
        own = await self._api.ask(
            lambda client: client.v1.accounts.retrieve_current_async(), _Object
        )
        if not own.country:
            raise _Unexpected("Stripe did not name the platform's country. Give --country.")
        return own.country

    async def _await_payment(self) -> str:
        session_id, url = (self._session.id, self._session.url) if self._session else ("", "")
        if self._has_time():
            self._ask(f"Pay with the card {_TEST_CARD}, any future date and any CVC:\n{url}")
        while (payment := await self._checkout.payment(session_id)).status in (
            "open",
            "processing",
        ):
            if not await self._pause():
                # Paid later, it would be an unknown top-up to a marketplace on this sandbox.
                with suppress(StripeApiError):
                    await self._checkout.expire(session_id)
                raise _NotTried("The page was not paid in time. Run again with a longer --wait.")
        if payment.status != "paid":
            raise _Unexpected(f"The payment is {payment.status}. Run again, with the test card.")
        self._require_amount(payment)
        self._topup_payment_id = payment.id or ""
        return f"{self._shown(payment.amount)} was paid, and a marketplace would credit it."

    async def _refund_topup(self) -> str:
        refund_id = _new_id()
        await self._checkout.refund(self._topup_payment_id, refund_id, self._amount, self._currency)
        payment = await self._checkout.payment(self._session.id if self._session else "")
        if not any(
            each.own_id == refund_id and each.status != "failed" for each in payment.refunds
        ):
            raise _Unexpected("The refund failed, or is missing from the payment's refunds.")
        return "The top-up was refunded, and Stripe lists the refund with its payment."

    async def _open_card_page(self) -> str:
        self._customer_id = await self._cards.add_customer(_new_id())
        mandate = "This sandbox check charges the card once, and refunds it."
        self._card_page = await self._cards.open_setup(self._customer_id, mandate, _RETURN_URL)
        if not self._card_page.url:
            raise _Unexpected("Stripe opened a session that has no page.")
        return "Stripe opened a page that saves a card for automatic top-ups."

    async def _await_card(self) -> str:
        if self._has_time():
            self._ask(f"Save the card {_TEST_CARD}, with any future date:\n{self._card_page.url}")
        while not self._card_page.saved:
            if not await self._pause():
                with suppress(StripeApiError):
                    await self._checkout.expire(self._card_page.id)
                raise _NotTried("No card was saved in time. Run again with a longer --wait.")
            self._card_page = await self._cards.setup(self._card_page.id)
        return f"{self._card_page.saved.label} was saved."

    async def _charge_card(self) -> str:
        """It is confirmed twice, as it may be after a lost answer, and then refunded."""
        card = self._card_page.saved
        payment_id = await self._cards.prepare(
            _new_id(),
            self._amount,
            self._currency,
            owner_id=None,
            customer_id=self._customer_id,
            card_id=card.id if card else "",
        )
        await self._cards.confirm(payment_id)
        with suppress(StripeRefusal):
            await self._cards.confirm(payment_id)
        payment = (await self._checkout.intent(payment_id)).payment()
        if payment.status != "paid":
            raise _Unexpected(f"The saved card's payment {payment_id} is {payment.status}.")
        self._require_amount(payment)
        await self._checkout.refund(payment_id, _new_id(), self._amount, self._currency)
        return (
            f"The saved card paid {self._shown(self._amount)} with nobody there, and was refunded."
        )

    async def _forget_customer(self) -> None:
        if self._customer_id:
            with suppress(StripeApiError):
                await self._cards.delete_customer(self._customer_id)

    async def _await_onboarding(self) -> str:
        form: OnboardingLink | None = None
        while (status := await connect.status_of(self._api, self._seller_id)) in _UNFINISHED:
            if not form or (status == "restricted" and form.expires_at <= datetime.now(UTC)):
                form = await connect.onboarding_link(self._api, self._seller_id, _RETURN_URL)
                if self._has_time():
                    self._ask(f"Fill in the seller's form, with Stripe's test data:\n{form.url}")
            if not await self._pause():
                raise _NotTried(self._unfinished(status))
        if status != "active":
            raise _Unexpected(f"The seller's account is {status}, so it cannot be paid. {_CONNECT}")
        return "The seller's account is active, so a marketplace would pay it."

    def _unfinished(self, status: RecipientStatus) -> str:
        return (
            f"Stripe made the link to its form, but the account is still {status}. "
            f"Run again with a longer --wait and --stripe-account {self._seller_id}"
        )

    async def _transfer(self) -> str:
        """It is sent twice too, and then reversed, so that no marketplace has to account for it."""
        asked = (_new_id(), self._part, self._currency, self._seller_id)
        sent, again = [await transfers.create(self._api, *asked) for _ in range(2)]
        listed = await transfers.in_group(self._api, asked[0])
        if {again.id, *(each.id for each in listed)} != {sent.id} or not listed:
            raise _Unexpected(f"Stripe lists {len(listed)} transfers for one payout.")
        await self._api.ask(
            lambda client: client.v1.transfers.reversals.create_async(sent.id), _Object
        )
        after = await transfers.retrieve(self._api, sent.id)
        if not after or (after.micros, after.reversed_micros) != (self._part, self._part):
            raise _Unexpected(f"{sent.id} does not show the amount that was sent and reversed.")
        return f"{self._shown(self._part)} was sent once, though asked for twice, and reversed."

    def _has_time(self) -> bool:
        return asyncio.get_running_loop().time() < self._deadline

    async def _pause(self) -> bool:
        """Waits before Stripe is asked again. False once the time is up."""
        if has_time := self._has_time():
            await asyncio.sleep(POLL_SECONDS)
        return has_time

    def _require_amount(self, payment: Payment) -> None:
        if (payment.amount, payment.currency) != (self._amount, self._currency):
            raise _Unexpected(
                f"Stripe's total is {Money(payment.amount)} {payment.currency}, not "
                f"{self._shown(self._amount)}, so no top-up would be credited. Turn off whatever "
                "adds tax or converts prices in Checkout."
            )

    def _shown(self, micros: int) -> str:
        return f"{str(Money(micros)).rstrip('0').rstrip('.')} {self._currency}"


class _NotTried(Exception):
    """A step could not be tried, which says nothing against the set-up."""


class _Unexpected(Exception):
    """Stripe answered, but not as a marketplace needs it to."""


def _failed(name: str, failure: StripeApiError) -> CheckResult:
    cause = failure.detail + (f" ({failure.reason})" if failure.reason else "")
    if isinstance(failure, OutcomeUnknown):
        return fault(name, f"{cause} Check the network and the key, and run again. {_PERMISSIONS}")
    return fault(name, f"{cause} {_ADVICE.get(name, _LOGS)}")


def _new_id() -> str:
    """Its prefix is not that of a marketplace's top-ups or payouts."""
    return new_id("sandbox", datetime.now(UTC))
