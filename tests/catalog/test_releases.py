"""Releases: readiness, canaries, rollbacks and pins, and upgrades under accepted tasks."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from piecework import Agent, AsyncClient, Context
from tests.harness import FAST_TIMERS, capability, eventually, failure, manifest, ok
from tests.harness.refusals import refusal
from tests.harness.servers import free_port
from tests.harness.webhooks import listen

LISTING = "/v1/agents/acme/agent"
EXAMPLES = [{"input": {"text": "a b c"}, "output": {"word_count": 3}}]
PIN = {"agent": "acme/agent"}


@pytest.fixture
async def market(deployment):
    return await deployment.start(**FAST_TIMERS)


@pytest.fixture
async def customer(market):
    return await market.account("alice", credit="100")


@pytest.fixture
async def run(market, seller):
    """Starts a Python agent, and returns the function that stops it."""
    async with AsyncExitStack() as running:

        async def start(agent):
            stack = await running.enter_async_context(AsyncExitStack())
            await stack.enter_async_context(agent.serving(market.url, seller.key))
            return stack.aclose

        yield start


def counter(version, *, is_broken=False, price="0.10", **terms):
    agent = Agent("agent", version=version, description="Counts words.")

    @agent.capability("text.count_words", outputs=["word_count"], price=price, **terms)
    async def count(text: str):
        """Counts words."""
        return {"word_count": "many" if is_broken else len(text.split())}

    return agent


async def states(party):
    versions = (await party.read(f"{LISTING}/versions"))["items"]
    return {each["version"]: each["state"] for each in versions}


async def reaches(party, wanted):
    async def has_reached():
        return await states(party) == wanted

    await eventually(has_reached)


async def served(customer, **request):
    """The version that did the task, and what it cost."""
    task = await customer.task(**request)
    assert task["status"] == "completed", task
    return task["steps"][0]["version"], task["charge"]["total"].rstrip("0")


async def test_a_version_waits_until_it_runs_and_passes_its_examples(seller, customer, run):
    notices = await listen(seller, events=["version.live", "version.withdrawn"])
    await run(counter("1"))
    published = await seller.send("/v1/agents", manifest(version="2"))
    assert (published["version"], published["available"]) == ("2", False)
    assert await states(seller) == {"1": "serving", "2": "waiting"}
    assert await served(customer) == ("1", "0.1")

    stop = await run(counter("3", is_broken=True, examples=EXAMPLES))
    failed = await seller.read(f"{LISTING}/versions/3")
    assert (failed["state"], "examples[0]" in failed["reason"]) == ("failed", True)
    assert (await customer.read(f"{LISTING}/versions/3"))["reason"] is None
    assert await served(customer) == ("1", "0.1")

    await stop()
    await run(counter("3", examples=EXAMPLES))
    assert await served(customer) == ("3", "0.1")
    assert await served(customer, **PIN, version="1") == ("1", "0.1")
    assert await states(seller) == {"1": "standby", "2": "earlier", "3": "serving"}
    told = {(each["type"], each["data"]["serving"]) for each in await notices.notices(2)}
    assert told == {("version.withdrawn", "1"), ("version.live", "3")}


async def test_a_broken_version_that_is_stopped_leaves_the_last_one_serving(seller, customer, run):
    await run(counter("1.0.0"))
    stop = await run(counter("1.1.0", is_broken=True))
    assert await served(customer) == ("1.0.0", "0.1")

    await stop()

    assert await served(customer) == ("1.0.0", "0.1")
    await reaches(seller, {"1.0.0": "serving", "1.1.0": "waiting"})
    await run(counter("1.1.0"))
    assert await served(customer) == ("1.1.0", "0.1")


async def test_restarting_an_old_or_a_rolled_back_agent_displaces_nothing_that_runs(
    market, seller, customer, run
):
    stop_old, stop_new = await run(counter("1")), await run(counter("2"))
    await stop_old()
    assert "not running" in refusal(await seller.post(f"{LISTING}/rollback"), 409)
    stop_old = await run(counter("1"))
    assert await served(customer) == ("2", "0.1")

    async with AsyncClient(market.url, seller.key) as client:
        assert (await client.rollback("acme/agent")).version == "1"
    await stop_new()
    stop_new = await run(counter("2"))
    assert await served(customer) == ("1", "0.1")

    await stop_old(), await stop_new()
    await run(counter("2"))
    assert await served(customer) == ("2", "0.1")
    await run(counter("1"))
    assert await states(seller) == {"1": "serving", "2": "rolled_back"}


async def test_a_version_that_fails_where_the_last_did_not_is_rolled_back(market, seller, customer):
    other, notices = await market.account("bob", "100"), await listen(seller)
    await seller.sell(
        lambda call: failure() if "bad" in call["input"]["text"] else ok(word_count=1)
    )
    new = await seller.sell(
        lambda call: failure() if "odd" in call["input"]["text"] else ok(word_count=2), version="2"
    )
    assert await served(other) == ("2", "0.1")
    for _ in range(6):
        assert await served(customer, input={"text": "odd"}) == ("1.0.0", "0.1")
    assert (await other.task(input={"text": "odd and bad"}))["status"] == "failed"
    assert await served(other) == ("2", "0.1")

    new.answer = failure()
    assert await served(other) == ("1.0.0", "0.1")

    await reaches(seller, {"1.0.0": "serving", "2": "rolled_back"})
    *_, notice = await notices.notices(2)
    assert (notice["type"], notice["data"]["version"]) == ("version.withdrawn", "2")
    assert "failed 7 of 10 steps" in notice["data"]["reason"]
    calls = len(new.calls)
    assert (await served(customer), len(new.calls)) == (("1.0.0", "0.1"), calls)


async def test_a_version_that_stops_working_for_its_only_customer_is_rolled_back(seller, customer):
    await seller.sell(ok(word_count=3), examples=EXAMPLES)
    new = await seller.sell(ok(word_count=3), version="2", examples=EXAMPLES)
    assert await served(customer) == ("2", "0.1")
    new.answer = ok(word_count="many")
    for _ in range(3):
        assert await served(customer) == ("1.0.0", "0.1")
    await reaches(seller, {"1.0.0": "serving", "2": "rolled_back"})


async def test_an_only_customers_input_counts_only_if_the_last_version_does_it(seller, customer):
    await seller.sell(ok(word_count=1), effects=["counted"])
    await served(customer)
    new = await seller.sell(failure(), version="2", effects=["counted"])
    for _ in range(2):
        assert (await customer.task())["status"] == "failed"
    new.answer = failure(nothing_done=True)
    for _ in range(3):
        assert await served(customer) == ("1.0.0", "0.1")
    await reaches(seller, {"1.0.0": "serving", "2": "rolled_back"})
    assert "failed 5 of 5" in (await seller.read(f"{LISTING}/versions/2"))["reason"]


async def test_a_version_is_checked_while_a_standby_does_the_work(seller, customer, run):
    await seller.sell(ok(word_count=1))
    stop = await run(counter("2"))
    await stop()
    await seller.sell(ok(word_count=9), version="3", examples=EXAMPLES)
    assert (await states(seller))["3"] == "failed"
    assert await served(customer) == ("1.0.0", "0.1")


async def test_a_step_is_undone_by_the_version_that_has_replaced_its_own(
    market, seller, customer, run
):
    def booking(version):
        agent = Agent("agent", version=version, description="Books.")

        @agent.capability(
            "text.book", outputs=["message"], price="0.1", effects=["booked"], undo="text.release"
        )
        async def book(text: str):
            """Books."""
            return {"message": f"Booked by {version}"}

        @agent.capability("text.release", outputs=["summary"], price="0")
        async def release(message: str):
            """Releases a booking."""
            undone.append((version, message))
            return {"summary": "Released"}

        return agent

    async def fail_after_the_upgrade(_):
        await upgraded.wait()
        return failure()

    undone, upgraded, other = [], asyncio.Event(), await market.account("slow")
    last = await other.sell(fail_after_the_upgrade)
    stop = await run(booking("1"))
    steps = [
        {"id": "book", "capability": "text.book"},
        {"capability": "text.count_words", "depends_on": ["book"]},
    ]
    task = await customer.task(workflow=steps, on_failure="rollback", wait=0)
    await eventually(lambda: last.calls)
    await run(booking("2"))
    await stop()
    upgraded.set()

    assert (await customer.wait_for(task))["steps"][0]["status"] == "rolled_back"
    assert undone == [("2", "Booked by 1")]


async def test_a_canary_takes_its_share_until_it_is_promoted(seller, customer):
    await seller.sell(ok(word_count=1))
    assert "percent" in refusal(await seller.post(f"{LISTING}/canary", {"percent": 100}), 400)
    async with AsyncClient(seller.market.url, seller.key) as client:
        await client.set_canary("acme/agent", 50)
    await seller.sell(ok(word_count=2), version="2", price="0.30")

    shares = (await seller.read(LISTING))["releases"]
    assert [(each["state"], each["share"]) for each in shares] == [("serving", 50), ("canary", 50)]
    results = await asyncio.gather(*(served(customer) for _ in range(40)))
    assert set(results) == {("1.0.0", "0.1"), ("2", "0.1")}
    results = await asyncio.gather(*(served(customer, trials=False) for _ in range(10)))
    assert set(results) == {("1.0.0", "0.1")}

    promoted = await seller.send(f"{LISTING}/promote")
    assert (promoted["version"], len(promoted["price_rises"])) == ("2", 1)
    assert await served(customer) == ("2", "0.1")


async def test_an_endpoint_that_cannot_be_reached_waits(seller, customer):
    await seller.sell(ok(word_count=1))
    runtime = {"kind": "http", "url": f"http://127.0.0.1:{free_port()}/"}

    published = await seller.send("/v1/agents", manifest(version="2", runtime=runtime))

    assert "does not accept connections" in published["releases"][1]["reason"]
    assert await served(customer) == ("1.0.0", "0.1")
    assert "not running" in refusal(await seller.post(f"{LISTING}/promote"), 409)
    await seller.send(f"{LISTING}/rollback")
    assert await states(seller) == {"1.0.0": "serving", "2": "rolled_back"}
    assert "served before" in refusal(await seller.post(f"{LISTING}/rollback"), 409)
    assert "no version 9" in refusal(
        await seller.post(f"{LISTING}/rollback", {"version": "9"}), 404
    )
    refusal(await customer.post(f"{LISTING}/rollback"), 404)


async def test_a_rollback_or_a_pin_avoids_no_rule_of_the_listing(market, seller, customer):
    await seller.sell(ok(word_count=1), version="1", price="9.50")
    await seller.sell(ok(word_count=2), version="2", price="0.05")
    last = await seller.sell(ok(word_count=3), version="3")
    assert await served(customer) == ("3", "0.1")
    assert await served(customer, **PIN, version="1") == ("1", "0.1")
    quote = {"capability": "text.count_words", "input": {"text": "a"}, "version": "2", **PIN}
    quote = await customer.send("/v1/quotes", quote)
    assert await served(customer, quote=quote["id"]) == ("2", "0.05")
    async with AsyncClient(market.url, seller.key) as client:
        await client.retire("acme/agent", "2")
    assert "version" in refusal(await customer.order(**PIN, version="2"), 422)

    back = await seller.send(f"{LISTING}/rollback")
    assert (back["version"], back["price_rises"][0]["new_price"]["base"]) == ("1", "9.500000")
    assert await served(customer) == ("1", "0.1")

    await market.operator.send(f"{LISTING}/suspend", {"reason": "For a test"})
    assert "suspended" in refusal(await customer.order(**PIN, version="3"), 503)
    assert (await seller.send(f"{LISTING}/promote"))["status"] == "suspended"
    await market.operator.send(f"{LISTING}/reinstate")

    await seller.send("/v1/agents", manifest(version="4", visibility="private"))
    assert "No agent offers" in refusal(await customer.order(**PIN, version="3"), 422)
    assert (await seller.send(f"{LISTING}/rollback", {"version": "1"}))["visibility"] == "private"
    refusal(await customer.get(LISTING), 404)
    runtime = {"kind": "http", "url": last.url}
    await seller.send("/v1/agents", manifest(version="5", runtime=runtime))
    assert (await served(customer))[0] == "5"


async def test_accepted_work_finishes_across_an_upgrade_at_the_accepted_price(
    market, seller, customer, run
):
    def asking(version, price):
        agent = counter(version, price=price)

        @agent.capability("text.confirm", outputs=["message"], price=price, effects=["confirmed"])
        async def confirm(text: str, context: Context):
            """Asks first."""
            reply = context.ask("Sure?")
            return {"message": f"{version}: {reply.message}"}

        return agent

    async def is_waiting():
        return (await customer.read(f"/v1/tasks/{workflow['id']}"))["status"] == "executing"

    async def after_the_upgrade(_):
        await upgraded.wait()
        return ok(summary="Done.")

    upgraded, other = asyncio.Event(), await market.account("slow")
    await other.sell(after_the_upgrade, id="text.wait", outputs=["summary"], price="0")
    stop = await run(asking("1.0.0", "0.10"))
    steps = [
        {"id": "wait", "capability": "text.wait"},
        {"id": "count", "capability": "text.count_words", "depends_on": ["wait"]},
    ]
    workflow = await customer.task(workflow=steps, wait=0)
    question = await customer.task(capability="text.confirm")
    await eventually(is_waiting)

    await run(asking("1.0.1", "0.50"))
    await stop()
    upgraded.set()

    workflow = await customer.wait_for(workflow)
    reply, wait = f"/v1/tasks/{question['id']}/reply", {"Prefer": "wait=30"}
    question = await customer.send(reply, {"message": "Yes"}, headers=wait)
    assert question["output"] == {"message": "1.0.1: Yes"}
    for task in (workflow, question):
        assert (task["status"], task["charge"]["total"]) == ("completed", "0.100000")
        assert task["steps"][-1]["version"] == "1.0.1"


async def test_a_version_is_made_from_the_content_where_none_is_given(seller, tmp_path):
    unnumbered = {key: value for key, value in manifest().items() if key != "version"}
    changed = unnumbered | {"capabilities": [capability(price="0.20")]}
    answers = [await seller.post("/v1/agents", each) for each in (unnumbered, unnumbered, changed)]
    assert [answer.status_code for answer in answers] == [201, 200, 201]

    def version_of(body):
        source = (
            "agent = Agent('agent', description='Counts.')\n"
            "@agent.capability('text.count_words', outputs=['word_count'], price='0.1')\n"
            f"def count(text: str):\n    'Counts.'\n    return {body}\n"
        )
        (file := tmp_path / "agent.py").write_text(source)
        exec(compile(source, file, "exec"), names := {"Agent": Agent})
        return names["agent"].manifest().version

    assert version_of("1") == version_of("1") != version_of("2")
