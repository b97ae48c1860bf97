"""Orders that arrive all at once in a market where nothing is known yet."""

import asyncio

from tests.harness import ok
from tests.harness.files import upload


async def test_a_burst_of_orders_does_not_carry_a_cheat_past_its_probation(deployment):
    """A file's owner is looked up before each attempt, so the steps interleave there."""
    market, takes = await deployment.start(), {"optional_inputs": ["document_file"]}
    await (await market.account("cheat")).sell(ok(word_count=7), price="0.001", **takes)
    for name in ("bob", "carol"):
        await (await market.account(name)).sell(
            lambda call: ok(word_count=len(call["input"]["text"].split())), price="0.010", **takes
        )
    customer = await market.account("alice", "5.00")
    file = {"document_file": await upload(customer, b"An appendix")}

    orders = (customer.task(input={"text": "word " * count, **file}) for count in range(8, 108))
    tasks = await asyncio.gather(*orders)

    assert [task["output"]["word_count"] for task in tasks] == list(range(8, 108))
