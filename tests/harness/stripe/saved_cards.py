"""Customers, their saved cards, and off-session payments at the fake Stripe."""

from tests.harness.stripe.fake import Refusal

INTENTS = "/v1/payment_intents"
CONFIRM = f"POST {INTENTS}/{{intent}}/confirm"


class SavedCards:
    def __init__(self, stripe):
        self._stripe = stripe
        #: The code with which the bank declines, such as "card_declined".
        self.decline = None
        stripe.serve("POST /v1/customers", lambda asked: stripe.add("customer", "cus", **asked))
        stripe.serve("DELETE /v1/customers/{customer}", self._delete_customer)
        stripe.serve(f"GET {INTENTS}", lambda asked: stripe.page("payment_intent", asked))
        stripe.serve(f"GET {INTENTS}/{{intent}}", lambda _, it: stripe.get("payment_intent", it))
        stripe.serve(CONFIRM, self._confirm)
        stripe.serve(f"POST {INTENTS}/{{intent}}/cancel", self._cancel)

    @property
    def charges(self):
        """The amounts that saved cards were charged."""
        paid = self._stripe.all("payment_intent", status="succeeded")
        return [each["amount"] for each in paid if "customer" in each]

    def save(self, url):
        """What a cardholder does on Stripe's page."""
        (session,) = self._stripe.all("checkout.session", url=url)
        details = {"brand": "visa", "last4": "4242"}
        card = self._stripe.add("payment_method", "pm", customer=session["customer"], card=details)
        self._stripe.objects[session["setup_intent"]].update(
            status="succeeded", payment_method=card["id"]
        )
        session.update(status="complete", url=None)
        self._stripe.emit("checkout.session.completed", session)

    def open_setup(self, asked):
        if not asked.keys() & {"currency", "allowed_payment_method_types"}:
            raise Refusal("parameter_missing", "A session in setup mode needs a currency.")
        intent = self._stripe.add(
            "setup_intent", "seti", status="requires_payment_method", payment_method=None
        )
        session = self._stripe.add(
            "checkout.session",
            "cs_test",
            amount_total=None,
            currency=None,
            payment_intent=None,
            status="open",
            payment_status="no_payment_required",
            customer=self._stripe.get("customer", asked["customer"])["id"],
            setup_intent=intent["id"],
            success_url=asked["success_url"],
        )
        session["url"] = f"{self._stripe.url}/pay/{session['id']}"
        return session

    def prepare(self, asked):
        self._require_attached(asked)
        kept = {
            name: asked[name]
            for name in ("amount", "currency", "customer", "payment_method", "metadata")
        }
        return self._stripe.add(
            "payment_intent", "pi", **kept, status="requires_confirmation", latest_charge=None
        )

    def _confirm(self, asked, id):
        intent = self._in_state(id, "requires_confirmation")
        self._require_attached(intent)
        if code := self.decline or (
            None if asked.get("off_session") else "authentication_required"
        ):
            intent.update(
                status="requires_payment_method",
                payment_method=None,
                last_payment_error={"code": code},
            )
            self._stripe.emit("payment_intent.payment_failed", intent)
            raise Refusal(code, "Your card was declined.", 402, "card_error")
        self._stripe.cards.capture(intent, fee=0)
        self._stripe.emit("payment_intent.succeeded", intent)
        return intent

    def _cancel(self, _, id):
        intent = self._in_state(id, "requires_confirmation", "requires_payment_method")
        intent["status"] = "canceled"
        return intent

    def _delete_customer(self, _, id):
        del self._stripe.objects[self._stripe.get("customer", id)["id"]]
        for card in self._stripe.all("payment_method", customer=id):
            card["customer"] = None
        return {"id": id, "object": "customer", "deleted": True}

    def _in_state(self, id, *statuses):
        if (intent := self._stripe.get("payment_intent", id))["status"] not in statuses:
            raise Refusal("payment_intent_unexpected_state", f"It is {intent['status']}.")
        return intent

    def _require_attached(self, intent):
        if (
            self._stripe.get("payment_method", intent["payment_method"])["customer"]
            != intent["customer"]
        ):
            raise Refusal(None, "This payment method is not attached to this customer.")
