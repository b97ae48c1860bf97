"""Checkout, refunds and disputes at the fake Stripe, and what payers and their banks do there."""

from tests.harness.stripe.fake import Refusal

_SESSIONS = "/v1/checkout/sessions"


class Cards:
    """Amounts are in Stripe's minor units. `topup` is what the marketplace answered."""

    def __init__(self, stripe):
        self._stripe = stripe
        #: The status in which the next refunds begin.
        self.refunds_begin = "succeeded"
        stripe.serve(f"POST {_SESSIONS}", self._open_session)
        stripe.serve(f"GET {_SESSIONS}", lambda asked: stripe.page("checkout.session", asked))
        stripe.serve(
            f"GET {_SESSIONS}/{{session}}", lambda _, it: stripe.get("checkout.session", it)
        )
        stripe.serve(f"POST {_SESSIONS}/{{session}}/expire", self._expire_session)
        stripe.serve("POST /v1/payment_intents", self._make_intent)
        stripe.serve("POST /v1/refunds", self._refund)
        stripe.serve("GET /v1/refunds", lambda asked: stripe.page("refund", asked))
        stripe.serve("GET /v1/disputes", lambda asked: stripe.page("dispute", asked))

    def session(self, topup):
        (session,) = self._stripe.all("checkout.session", client_reference_id=topup["id"])
        return session

    def pay(self, topup, fee=0, **changes):
        """With a fee of None, the balance transaction is left for `charge_fee` to make."""
        self.session(topup).update(changes)
        self._complete(topup)
        self._succeed(topup, fee)
        self._stripe.emit("checkout.session.completed", self.session(topup))

    def start_debit(self, topup):
        self._stripe.emit("checkout.session.completed", self._complete(topup))

    def clear_debit(self, topup, fee=0):
        self._succeed(topup, fee)
        self._stripe.emit("checkout.session.async_payment_succeeded", self.session(topup))

    def bounce_debit(self, topup):
        self._payment(topup)["status"] = "requires_payment_method"
        self._stripe.emit("checkout.session.async_payment_failed", self.session(topup))

    def expire(self, topup):
        self.session(topup).update(status="expired", url=None)
        self._stripe.emit("checkout.session.expired", self.session(topup))

    def charge_fee(self, topup, fee, **changes):
        charge = self._charge(self._payment(topup)["id"])
        moved = self._move(charge["amount"], fee, charge["currency"])
        moved.update(changes)
        charge["balance_transaction"] = moved["id"]
        self._stripe.emit("charge.updated", charge)

    def refund(self, topup, amount):
        """As from Stripe's dashboard."""
        return self._refund({"payment_intent": self._payment(topup)["id"], "amount": amount})

    def end_refund(self, refund, status):
        refund["status"] = status
        if status != "succeeded":
            returned = self._move(refund["amount"], 0, refund["currency"])
            refund["failure_balance_transaction"] = returned["id"]
            self._charge(refund["payment_intent"])["amount_refunded"] -= refund["amount"]
        self._stripe.emit("refund.failed" if status == "failed" else "refund.updated", refund)

    def inquire(self, topup, amount):
        """A warning, which takes no money."""
        payment = self._payment(topup)
        dispute = self._stripe.add(
            "dispute",
            "du",
            amount=amount,
            currency=payment["currency"],
            payment_intent=payment["id"],
            status="warning_needs_response",
            balance_transactions=[],
        )
        self._charge(payment["id"])["disputed"] = True
        self._stripe.emit("charge.dispute.created", dispute)
        return dispute

    def dispute(self, topup, amount, fee=0):
        return self.withdraw(self.inquire(topup, amount), fee)

    def withdraw(self, dispute, fee=0):
        dispute["status"] = "needs_response"
        dispute["balance_transactions"] += [
            self._move(-dispute["amount"], fee, dispute["currency"])
        ]
        self._stripe.emit("charge.dispute.funds_withdrawn", dispute)
        return dispute

    def close(self, dispute, status):
        dispute["status"] = status
        self._stripe.emit("charge.dispute.closed", dispute)

    def reinstate(self, dispute, fee=0):
        dispute["balance_transactions"] += [
            self._move(dispute["amount"], -fee, dispute["currency"])
        ]
        self._stripe.emit("charge.dispute.funds_reinstated", dispute)

    def _open_session(self, asked):
        if asked["mode"] == "setup":
            return self._stripe.saved_cards.open_setup(asked)
        (item,) = asked["line_items"]
        price = item["price_data"]
        # A new account has Managed Payments on, unless the request turns it off.
        is_managed = asked.get("managed_payments", {}).get("enabled", True)
        if is_managed and "tax_code" not in price["product_data"]:
            raise Refusal(None, "Product tax code is required for Managed Payments.")
        if price["unit_amount"] < 50:
            raise Refusal("amount_too_small", "The total amount must be at least 50 cents.")
        session = self._stripe.add(
            "checkout.session",
            "cs_test",
            amount_total=price["unit_amount"] * item["quantity"],
            currency=price["currency"],
            status="open",
            payment_status="unpaid",
            payment_intent=None,
            client_reference_id=asked.get("client_reference_id"),
            metadata=asked.get("metadata", {}),
            success_url=asked["success_url"],
        )
        session["url"] = f"{self._stripe.url}/pay/{session['id']}"
        return session

    def _expire_session(self, _, session_id):
        session = self._stripe.get("checkout.session", session_id)
        if session["status"] != "open":
            raise Refusal(None, "Only an open session can be expired.")
        session.update(status="expired", url=None)
        self._stripe.emit("checkout.session.expired", session)
        return session

    def _make_intent(self, asked):
        if "customer" in asked:
            return self._stripe.saved_cards.prepare(asked)
        if asked.get("payment_method") != "pm_card_bypassPending" or not asked.get("confirm"):
            raise Refusal("resource_missing", "The fake knows one test card, confirmed at once.")
        if asked.get("automatic_payment_methods", {}).get("allow_redirects") != "never":
            raise Refusal(None, "A payment method might redirect, so a return_url is required.")
        terms = {name: asked[name] for name in ("amount", "currency")}
        payment = self._stripe.add("payment_intent", "pi", **terms)
        self.capture(payment, fee=0)
        return payment

    def _complete(self, topup):
        session = self.session(topup)
        payment = self._stripe.add(
            "payment_intent",
            "pi",
            amount=session["amount_total"],
            currency=session["currency"],
            status="processing",
            latest_charge=None,
        )
        session.update(status="complete", url=None, payment_intent=payment["id"])
        return session

    def _payment(self, topup):
        if topup.get("automatic"):
            intents = self._stripe.all("payment_intent")
            return next(each for each in intents if topup["id"] in each["metadata"].values())
        return self._stripe.objects[self.session(topup)["payment_intent"]]

    def _charge(self, payment_id):
        return self._stripe.objects[self._stripe.objects[payment_id]["latest_charge"]]

    def _succeed(self, topup, fee):
        self.capture(self._payment(topup), fee)
        self.session(topup)["payment_status"] = "paid"

    def capture(self, payment, fee):
        charge = self._stripe.add(
            "charge",
            "ch",
            amount=payment["amount"],
            currency=payment["currency"],
            payment_intent=payment["id"],
            amount_refunded=0,
            disputed=False,
            balance_transaction=None,
        )
        payment.update(status="succeeded", latest_charge=charge["id"])
        if fee is not None:
            moved = self._move(charge["amount"], fee, charge["currency"])
            charge["balance_transaction"] = moved["id"]

    def _move(self, amount, fee, currency):
        """A conversion is at a rate of one."""
        currency = self._stripe.settles_in or currency
        self._stripe.available[currency] += amount - fee
        return self._stripe.add(
            "balance_transaction", "txn", amount=amount, fee=fee, currency=currency
        )

    def _refund(self, asked):
        payment = self._stripe.get("payment_intent", asked["payment_intent"])
        charge = self._charge(payment["id"])
        if asked["amount"] > charge["amount"] - charge["amount_refunded"]:
            raise Refusal("amount_too_large", "The refund is greater than the unrefunded amount.")
        refund = self._stripe.add(
            "refund",
            "re",
            amount=asked["amount"],
            currency=payment["currency"],
            payment_intent=payment["id"],
            status=self.refunds_begin,
            metadata=asked.get("metadata", {}),
            balance_transaction=self._move(-asked["amount"], 0, payment["currency"])["id"],
            failure_balance_transaction=None,
        )
        charge["amount_refunded"] += asked["amount"]
        self._stripe.emit("refund.created", refund)
        return refund
