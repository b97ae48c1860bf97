"""As much of Stripe as a top-up needs: Checkout sessions, and signed events about them."""

import hmac
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from piecework.sdk.client.transport import Request

_SECRET = "whsec_for_this_run"  # noqa: S105
_SESSIONS = "/v1/checkout/sessions"
_EVENTS = ("checkout.session.completed", "checkout.session.async_payment_succeeded")
_MICROS_PER_CENT = 10_000


class Stripe:
    def __init__(self) -> None:
        self.settings = {"stripe_key": "sk_test_for_this_run", "stripe_webhook_secrets": _SECRET}
        self._sessions: dict[str, dict[str, Any]] = {}

    def pay(self, topup_id: str) -> tuple[int, list[Request]]:
        """What the card paid, in micro-units, and the webhooks that tell of it."""
        session = self._sessions[f"cs_{topup_id}"]
        intent = {"id": f"pi_{topup_id}", "status": "succeeded"}
        session.update(status="complete", payment_status="paid", payment_intent=intent)
        webhooks = [_webhook(kind, session["id"]) for kind in _EVENTS]
        return session["amount_total"] * _MICROS_PER_CENT, webhooks

    async def open_session(self, request: web.Request) -> web.Response:
        form = await request.post()
        id = f"cs_{form['client_reference_id']!s}"
        session = {
            "id": id,
            "livemode": False,
            "status": "open",
            "payment_status": "unpaid",
            "amount_total": int(str(form["line_items[0][price_data][unit_amount]"])),
            "currency": form["line_items[0][price_data][currency]"],
            "url": f"{self.settings['stripe_url']}/pay/{id}",
        }
        return web.json_response(self._sessions.setdefault(id, session))

    async def show_session(self, request: web.Request) -> web.Response:
        return web.json_response(self._sessions[request.match_info["id"]])

    async def show_balance(self, _: web.Request) -> web.Response:
        return web.json_response({"available": [{"amount": 0, "currency": "usd"}], "pending": []})

    async def show_none(self, _: web.Request) -> web.Response:
        """Its lists are empty, so that no reconciliation makes up for a webhook that was lost."""
        return web.json_response({"object": "list", "url": "", "data": [], "has_more": False})


@asynccontextmanager
async def running_stripe(address: str) -> AsyncIterator[Stripe]:
    stripe, app = Stripe(), web.Application()
    app.router.add_post(_SESSIONS, stripe.open_session)
    app.router.add_get(_SESSIONS + "/{id}", stripe.show_session)
    app.router.add_get("/v1/balance", stripe.show_balance)
    app.router.add_get("/v1/{list:.*}", stripe.show_none)
    await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
    try:
        await web.TCPSite(runner, address, 0).start()
        stripe.settings["stripe_url"] = f"http://{address}:{runner.addresses[0][1]}"
        yield stripe
    finally:
        await runner.cleanup()


def _webhook(kind: str, session_id: str) -> Request:
    id, stamp = f"evt_{kind}_{session_id}", int(time.time())
    event = {"id": id, "type": kind, "livemode": False, "data": {"object": {"id": session_id}}}
    body = json.dumps(event).encode()
    digest = hmac.new(_SECRET.encode(), b"%d.%b" % (stamp, body), "sha256").hexdigest()
    signature = {"Stripe-Signature": f"t={stamp},v1={digest}"}
    return Request("POST", "/v1/stripe/events", body, headers=signature, is_idempotent=True)
