"""A marketplace with Stripe, and top-ups as its customers make them."""

import pytest

from tests.harness.clocks import SkippingClock
from tests.harness.stripe import fake_stripe


@pytest.fixture
async def stripe(outside_files):
    async with fake_stripe(outside_files) as stripe:
        stripe.clock = SkippingClock()
        yield stripe


@pytest.fixture
async def market(stripe, deployment):
    return await deployment.start(stripe.clock, **stripe.settings)


@pytest.fixture
async def payer(market):
    return await market.account("alice")


async def open_topup(party, amount="10", **options):
    return await party.send("/v1/topups", {"amount": amount}, **options)


async def top_up(stripe, party, amount="10", **payment):
    """Opens a top-up, pays it, and delivers its webhook."""
    topup = await open_topup(party, amount)
    stripe.cards.pay(topup, **payment)
    await stripe.deliver(party.market)
    return topup


async def available(party):
    return (await party.balance())["available"]


async def reread(party, topup):
    return await party.read(f"/v1/topups/{topup['id']}")


async def stripe_fees(sql):
    """What the platform has paid Stripe, in micro-units."""
    return -await sql.fetchval("SELECT coalesce(sum(amount), 0) FROM tallies WHERE book = 'costs'")


AUTO_TOPUP = "/v1/account/auto-topup"


async def turn_on(stripe, party, **changes):
    """Sets an automatic top-up of 10 below 2, up to 25 a month, and saves a card if need be."""
    terms = {"threshold": "2", "amount": "10", "monthly_limit": "25", "consent": True} | changes
    response = await party.request("PUT", AUTO_TOPUP, json=terms)
    assert response.is_success, response.text
    if url := response.json()["url"]:
        stripe.saved_cards.save(url)
        await stripe.deliver(party.market)
