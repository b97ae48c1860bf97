"""A large result on a slow uplink."""

import asyncio
from urllib.parse import urlsplit

from piecework import Agent
from tests.harness import FAST_TIMERS, attempts, eventually
from tests.harness.uplinks import slow_uplink

RESULT_BYTES = 4_000_000
#: The upload takes 4 s, which is longer than the shortened limits on pings, silence and repeats.
BYTES_PER_SECOND = 1_000_000


async def test_a_large_result_is_sent_once_and_holds_nothing_up(deployment, services, monkeypatch):
    monkeypatch.setattr("piecework.sdk.agent.nats_connection._PING_SECONDS", 0.7)
    agent = Agent("agent", version="1.0.0", description="Repeats a letter.")

    @agent.capability("text.repeat", outputs=["summary"], price="0.01")
    async def repeat(text: str):
        """Repeats a letter."""
        return {"summary": "x" * int(text)}

    def order(size):
        return customer.task(capability="text.repeat", input={"text": str(size)})

    async with slow_uplink(urlsplit(services.nats_url).port, BYTES_PER_SECOND) as uplink:
        address = f"nats://127.0.0.1:{uplink.port}"
        market = await deployment.start(**FAST_TIMERS, nats_public_url=address)
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        async with agent.serving(market.url, seller.key):
            large = asyncio.create_task(order(RESULT_BYTES))
            await eventually(lambda: uplink.sent_bytes > 100_000)
            assert attempts(await order(20)) == [("acme/agent", "verified")]
            assert uplink.sent_bytes < RESULT_BYTES
            assert attempts(await large) == [("acme/agent", "verified")]
            assert uplink.disconnects == 0
        assert uplink.sent_bytes < 1.05 * RESULT_BYTES
