from piecework_schemas import limits
from tests.harness.endpoints import ok
from tests.harness.markets import capability


def counting(call):
    """Gives the number of this turn in the conversation."""
    turn = (call.get("state") or {"turn": 0})["turn"] + 1
    return ok(word_count=turn) | {"state": {"turn": turn, "odd": "\x00"}}


async def turn(customer, conversation="chat", **request):
    task = await customer.task(conversation=conversation, **request)
    return task["steps"][0]["agent"], task["output"].get("word_count")


async def listed(customer):
    items = (await customer.read("/v1/memory/conversations"))["items"]
    return {(item["name"], item["agent"]): item for item in items}


async def test_state_is_per_customer_name_and_listing(deployment, market, seller, rival, customer):
    await seller.sell(counting, price="0.05")
    bob, other_process = await market.account("bob", credit="1.00"), await deployment.start()
    assert await turn(customer) == ("acme/agent", 1)
    await rival.sell(counting, price="0.001")
    await other_process.inner.cache.refresh()
    cheapest = {"prefer": "cost", "trials": False}

    assert await turn(customer.at(other_process), **cheapest) == ("acme/agent", 2)
    assert await turn(customer, want=["word_count"], **cheapest) == ("acme/agent", 3)
    assert await turn(customer, "another", agent="acme/agent") == ("acme/agent", 1)
    assert await turn(bob, agent="acme/agent") == ("acme/agent", 1)
    assert await turn(customer, "fresh", **cheapest) == ("rival/agent", 1)

    assert await turn(customer, agent="rival/agent") == ("rival/agent", 1)
    assert await turn(customer) == ("rival/agent", 2)
    assert (await listed(customer))["chat", "acme/agent"]["capabilities"] == []
    assert await turn(customer, agent="acme/agent") == ("acme/agent", 4)


async def test_only_a_verified_result_changes_the_state(seller, customer):
    agent = await seller.sell(ok(word_count=1) | {"state": "first"}, price="0.01")
    await turn(customer)
    for answer in (
        ok(word_count=-1) | {"state": "rejected"},
        ok(word_count=1) | {"state": "x" * limits.STATE_BYTES},
        ok(word_count=1),
        ok(word_count=1) | {"state": None},
    ):
        agent.answer = answer
        await turn(customer)
        assert agent.calls[-1]["state"] == "first"
    await turn(customer)
    assert agent.calls[-1].get("state") is None


async def test_a_conversation_moves_on_when_its_listing_drops_the_job(seller, rival, customer):
    await seller.sell(counting)
    await turn(customer)
    await rival.sell(counting)
    await seller.sell(counting, version="2.0.0", id="text.tally")
    assert await turn(customer) == ("rival/agent", 1)


async def test_a_listing_has_one_state_for_all_its_capabilities(seller, customer):
    await seller.sell(counting, capability("text.tally"))
    await turn(customer)
    assert await turn(customer, capability="text.tally") == ("acme/agent", 2)
    (item,) = (await listed(customer)).values()
    assert item["capabilities"] == ["text.count_words", "text.tally"]
    assert item["state_bytes"] == len(r'{"turn":2,"odd":"\u0000"}')


async def test_the_least_recently_used_go(seller, customer, monkeypatch):
    monkeypatch.setattr("piecework_schemas.limits.CONVERSATIONS_PER_CUSTOMER", 2)
    await seller.sell(counting)
    longest = "".join(chr(0x20000 + 37 * n) for n in range(limits.MESSAGE_CHARS))
    for name in ("a", "b", "a", longest):
        await turn(customer, name)
    assert {name for name, _ in await listed(customer)} == {"a", longest}
