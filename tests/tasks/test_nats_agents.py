"""The NATS protocol, from the side of an agent that does only what each test says."""

import asyncio
import json

from piecework import Agent
from tests.harness import FAST_TIMERS, attempts, eventually, failure, ok, problem
from tests.harness.instances import RawInstance, is_available, raw_instance


async def parties(deployment, **settings):
    market = await deployment.start(**settings)
    return market, await market.account("acme"), await market.account("alice", "1.00")


async def second_instance(seller):
    path = "/v1/agents/acme/agent/credentials"
    instance = RawInstance(await seller.send(path, {"version": "1.0.0"}))
    await instance.connect()
    return instance


async def keep_beating(instance):
    # nats-py's `flush` can swallow a cancellation.
    while not asyncio.current_task().cancelling():
        await instance.beat()
        await asyncio.sleep(0.1)


async def test_a_result_is_charged_once_and_acknowledged(seller, customer):
    async with raw_instance(seller) as instance:
        task = await customer.task(wait=0)
        assignment, reply = await instance.take()
        for count in (3, 4, 5):
            await instance.send(reply, ok(word_count=count))

        task = await customer.wait_for(task)
        assert (task["output"], task["charge"]["total"]) == ({"word_count": 3}, "0.100000")
        await eventually(lambda: instance.control)
        assert instance.control == [{"type": "acknowledge", "attempts": [assignment["attempt_id"]]}]


async def test_a_vanished_agent_leaves_no_hold_and_its_late_result_is_free(
    market, seller, customer
):
    async with raw_instance(seller, price="0.50", timeout_seconds=1.5) as instance:
        task = await customer.task(wait=0)
        assert (await customer.balance())["held"] == "0.500000"
        assignment, reply = await instance.take()

        task = await customer.wait_for(task)
        await instance.send(reply, ok(word_count=3))

        assert attempts(task) == [("acme/agent", "timeout")]
        await eventually(lambda: instance.control)
        assert instance.control == [{"type": "cancel", "attempt": assignment["attempt_id"]}]
    assert await customer.wait_for(task) == task
    assert (await customer.balance())["available"] == "1.000000"
    assert (await market.audit())["held"] == "0.000000"


async def test_a_silent_instances_work_goes_to_another(deployment):
    _, seller, customer = await parties(deployment, **FAST_TIMERS)
    async with raw_instance(seller, timeout_seconds=120) as silent:
        task = await customer.task(wait=0)
        first, _ = await silent.take()
        other = await second_instance(seller)
        beating = asyncio.create_task(keep_beating(other))

        again, reply = await other.take()
        await other.send(reply, ok(word_count=3))

        assert again["step_id"] == first["step_id"]
        assert [outcome for _, outcome in attempts(await customer.wait_for(task))] == [
            "lost",
            "verified",
        ]
        beating.cancel()
        await eventually(lambda: is_gone(seller))
        assert problem(await customer.order()) == (503, "no_agent_available")
        await other.client.close()


async def is_gone(seller):
    return not await is_available(seller)


async def test_an_instance_that_has_disconnected_costs_no_attempt(seller, customer):
    async with raw_instance(seller) as gone:
        other = await second_instance(seller)
        await other.beat(running=["busy elsewhere"])
        await gone.client.close()
        task = await customer.task(wait=0)
        _, reply = await other.take()
        await other.send(reply, ok(word_count=3))
        assert attempts(await customer.wait_for(task)) == [("acme/agent", "verified")]
        await other.client.close()


async def test_an_assignment_that_an_instance_does_not_list_is_sent_again(seller, customer):
    async with raw_instance(seller) as instance:
        task = await customer.task(wait=0)
        first = await instance.take()
        beating = asyncio.create_task(keep_beating(instance))
        assert await instance.take() == first
        beating.cancel()
        await instance.send(first[1], ok(word_count=3))
        assert attempts(await customer.wait_for(task)) == [("acme/agent", "verified")]


async def test_steps_wait_for_room_and_cancelling_one_that_waits_is_free(seller, customer):
    async with raw_instance(seller, capacity=1) as instance:
        first = await customer.task(wait=0)
        _, reply = await instance.take()
        second, third = await customer.task(wait=0.2), await customer.task(wait=0.2)
        assert instance.work.empty()

        third = await customer.send(f"/v1/tasks/{third['id']}/cancel")
        await instance.send(reply, ok(word_count=3))
        _, reply = await instance.take()
        await instance.send(reply, failure("busy", retryable=True))
        _, reply = await instance.take()
        await instance.send(reply, ok(word_count=3))

        assert (third["status"], third["charge"]["total"]) == ("cancelled", "0.000000")
        for task in (first, second):
            assert attempts(await customer.wait_for(task)) == [("acme/agent", "verified")]


async def test_the_wait_for_room_is_bounded(deployment):
    _, seller, customer = await parties(deployment, capacity_wait_seconds=0.3)
    async with raw_instance(seller, capacity=1) as instance:
        await customer.task(wait=0)
        await instance.take()
        task = await customer.task()
        assert (task["error"]["code"], task["charge"]["total"]) == (
            "no_agent_available",
            "0.000000",
        )


async def test_an_agent_cannot_use_another_agents_subjects(seller, rival, customer):
    async with raw_instance(seller) as honest, raw_instance(rival, id="text.other") as thief:
        overheard = []

        async def overhear(message):
            overheard.append(message)

        wanted = [honest.credentials["work_subject"], "pw.>", ">", "pw.from.>"]
        for subject in wanted:
            await thief.client.subscribe(subject, cb=overhear)
        await thief.client.flush()
        task = await customer.task(wait=0)
        _, reply = await honest.take()
        forbidden = [
            reply,
            honest.credentials["heartbeat_subject"],
            honest.credentials["work_subject"],
        ]
        for subject in forbidden:
            await thief.send(subject, ok(word_count=666))
        # Its own subject is allowed, but the attempt that it names was sent to somebody else.
        own = thief.credentials["heartbeat_subject"].replace(".beat.", ".from.")
        await thief.send(".".join([own, *reply.split(".")[-2:]]), ok(word_count=666))
        await eventually(lambda: len(thief.errors) == len(wanted) + len(forbidden))
        await honest.send(reply, ok(word_count=3))

        assert all("permissions violation" in error for error in thief.errors)
        assert (await customer.wait_for(task))["output"] == {"word_count": 3}
        assert (overheard, honest.work.empty()) == ([], True)
    foreign = await rival.post("/v1/agents/acme/agent/credentials", {"version": "1.0.0"})
    assert problem(foreign) == (404, "not_found")
    for instance_id in ("instance_a", "a.>", "*"):
        chosen = {"version": "1.0.0", "instance": instance_id}
        assert problem(await seller.post("/v1/agents/acme/agent/credentials", chosen))[0] == 400


async def test_a_revoked_keys_instances_get_no_more_work(seller, customer):
    key = await seller.new_key(scopes=["sell", "read"])
    async with raw_instance(key) as instance:
        await seller.delete(f"/v1/keys/{key.key_id}")
        await eventually(lambda: is_gone(seller))
        await instance.beat()
        assert problem(await customer.order()) == (503, "no_agent_available")


async def test_rubbish_over_nats_harms_nobody_else(seller, customer):
    async with raw_instance(seller) as instance:
        for body in (b"", b"\xff", b"[" * 100_000, b'{"capacity": -1}', b'{"capacity": "\xff"}'):
            await instance.send(instance.credentials["heartbeat_subject"], body)
        for body in (b"", b"\xff", json.dumps(ok(word_count=3, padding="x" * 6_000_000)).encode()):
            task = await customer.task(wait=0)
            _, reply = await instance.take()
            await instance.send(f"{reply}.hire", b"[")
            await instance.send(reply, body)
            assert attempts(await customer.wait_for(task)) == [("acme/agent", "error")]
    assert (await customer.balance())["available"] == "1.000000"


async def test_a_step_that_outlasts_every_timer_runs_once(deployment):
    timers = FAST_TIMERS | {"credentials_seconds": 4, "capacity_wait_seconds": 1}
    market, seller, customer = await parties(deployment, **timers)
    await deployment.start(**timers)
    runs = []
    agent = Agent("slow", version="1", description="Takes its time.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10", timeout_seconds=60)
    async def count(text: str):
        """Outlasts the lease, the silence limit and the credentials."""
        runs.append(text)
        await asyncio.sleep(5)
        return {"word_count": 3}

    async with agent.serving(market.url, seller.key), agent.serving(market.url, seller.key):
        task = await customer.task()

    assert (attempts(task), len(runs)) == ([("acme/slow", "verified")], 1)
    assert (await customer.balance())["available"] == "0.900000"


async def test_a_fan_out_waits_for_an_agent_that_is_working_through_it(deployment):
    market = await deployment.start(capacity_wait_seconds=2)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    agent = Agent("small", version="1.0.0", description="Small.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.01")
    async def count(text: str):
        """Counts."""
        await asyncio.sleep(0.2)
        return {"word_count": 1}

    each = {
        "id": "each",
        "capability": "text.count_words",
        "for_each": "input.texts",
        "bind": {"text": "item"},
    }
    async with agent.serving(market.url, seller.key, capacity=2):
        task = await customer.task(workflow=[each], input={"texts": ["a"] * 30})
    assert task["status"] == "completed", (task["error"], task["charge"])
