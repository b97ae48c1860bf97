"""A stateful Stripe on loopback, which the real package reaches."""

from contextlib import asynccontextmanager

from aiohttp import web

from tests.harness.stripe.cards import Cards
from tests.harness.stripe.connect import Connect
from tests.harness.stripe.contract import contract_in
from tests.harness.stripe.fake import FakeStripe
from tests.harness.stripe.saved_cards import SavedCards


@asynccontextmanager
async def fake_stripe(outside_files):
    """Start a marketplace with its `settings`. No request to it may break Stripe's description."""
    stripe = FakeStripe(contract_in(outside_files))
    stripe.cards = Cards(stripe)
    stripe.saved_cards = SavedCards(stripe)
    stripe.connect = Connect(stripe)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", stripe.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    stripe.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield stripe
    finally:
        await runner.cleanup()
    assert stripe.breaches == []
