"""Progress and pieces, from an HTTP or NATS agent to a reader of the task's events."""

import asyncio
import json

from piecework_schemas import limits
from tests.harness import attempts, capability, failure, manifest, ok, problem
from tests.harness.instances import raw_instance
from tests.harness.streams import ORDER, WRITER, delta, lines, progress, reading, streamed

FREE = "0.000000"


async def test_every_reader_gets_the_text_once_and_in_order(deployment, seller, customer, sql):
    more, end, whole = asyncio.Event(), asyncio.Event(), "Once upon\u2028🦊 a time."
    script = (
        progress("Thinking"),
        delta("Once "),
        more,
        delta("upon\u2028🦊"),
        progress("Nearly"),
        end,
    )
    await seller.sell(lines(*script, delta(" a"), ok(reply=whole)), **WRITER)
    task = await customer.task(wait=0.01, **ORDER)
    elsewhere = customer.at(await deployment.start())
    assert problem(await seller.get(f"/v1/tasks/{task['id']}/events"))[0] == 404

    async with reading(customer, task) as here, reading(elsewhere, task) as there:
        for reader in (here, there):
            await reader.until_text("Once ")
        await here.until(lambda: any(event["type"] == "step" for event in here.events))
        revision, broke_off_at = await sql.fetchval("SELECT revision FROM tasks"), here.last_id
        more.set()
        async with reading(elsewhere, task, broke_off_at) as resumed:
            await resumed.until(lambda: len(resumed.live) == 2)
            assert await sql.fetchval("SELECT revision FROM tasks") == revision
            end.set()
            for reader in (here, there, resumed):
                await reader.to_the_end()

    rest = [("progress", "Nearly"), ("delta", " a time.")]
    assert (
        here.live == there.live == [("progress", "Thinking"), ("delta", "Once upon\u2028🦊"), *rest]
    )
    assert resumed.live == [("delta", "upon\u2028🦊"), *rest]
    piece = next(event for event in there.events if event["type"] == "delta")
    assert (piece["step"], piece["field"], piece["agent"]) == ("shop-chat", "reply", "acme/agent")
    for after, text in ((None, whole), (broke_off_at, whole.removeprefix("Once "))):
        async with reading(elsewhere, task, after) as late:
            assert (await late.to_the_end()).text == text
    done = await customer.wait_for(task)
    assert (done["output"], done["charge"]["total"]) == ({"reply": whole}, "0.100000")


async def test_a_fail_over_resets_the_text_and_only_the_rival_is_paid(seller, rival, customer):
    fail = asyncio.Event()
    await seller.sell(lines(delta("Wrong"), fail, failure()), price="0.01", **WRITER)
    await rival.sell(lines(delta("\nRight"), delta(".\n"), ok(reply="Right.")), **WRITER)
    task = await customer.task(wait=0.01, prefer="cost", trials=False, **ORDER)
    async with reading(customer, task) as reader:
        await reader.until_text("Wrong")
        fail.set()
        await reader.to_the_end()
    assert reader.live[:2] == [("delta", "Wrong"), ("reset", None)]
    assert reader.text.strip() == "Right."
    assert (await customer.wait_for(task))["charge"]["total"] == "0.100000"


async def test_a_result_that_is_cross_checked_first_is_not_shown_before(seller, rival, customer):
    end = asyncio.Event()
    for party in (seller, rival):
        await party.sell(
            lines(delta("Same"), progress(party.name), end, ok(reply="Same")), **WRITER
        )
    task = await customer.task(wait=0.01, agree=2, **ORDER)
    async with reading(customer, task) as reader:
        await reader.until(lambda: reader.live)
        assert reader.text == ""
        end.set()
        await reader.to_the_end()
    assert [kind for kind, _ in reader.live] == ["progress", "delta"]
    assert reader.text == (await customer.wait_for(task))["output"]["reply"] == "Same"


async def test_text_that_has_been_read_is_paid_for(seller, customer):
    end = asyncio.Event()
    price = {"base": "0.10", "meters": {"tokens": {"price": "0.001", "cap": 100}}}
    script = (progress("Writing"), delta("No.", usage={"meters": {"tokens": 7}}), end)
    await seller.sell(lines(*script, ok(reply="No.")), price=price, accepts_checks=True, **WRITER)
    checked = ORDER | {"checks": {"reply": {"contains": ["Yes"]}}}
    cancelled, read, unread = [await customer.task(wait=0.01, **checked) for _ in range(3)]
    hurried = await customer.task(wait=0.01, deadline_seconds=50, **checked)

    async with reading(customer, cancelled) as first, reading(customer, read) as second:
        await first.until_text("No.")
        await second.until_text("No.")
    ended = await customer.send(f"/v1/tasks/{cancelled['id']}/cancel")
    assert (ended["status"], ended["charge"]["total"]) == ("cancelled", "0.107000")

    # A deadline ends a step free of charge, so its text waits for the result.
    async with reading(customer, hurried) as third:
        await third.until(lambda: third.live)
        end.set()
        assert (await third.to_the_end()).live == [("progress", "Writing")]
    read, unread = await customer.wait_for(read), await customer.wait_for(unread)
    assert (read["charge"]["total"], len(read["steps"][0]["flags"])) == ("0.100000", 1)
    assert (unread["error"]["code"], unread["charge"]["total"]) == ("check_failed", FREE)
    async with reading(customer, unread) as late:
        assert (await late.to_the_end()).text == ""


async def test_a_bad_stream_is_cut_off_with_its_cause_and_is_free(seller, customer):
    def endless(line):
        async def chunks():
            while True:
                yield (json.dumps(line).encode() + b"\n") * 500
                await asyncio.sleep(0)

        return lambda _: streamed(chunks())

    causes = {
        "differs from the text that was streamed": lines(delta("Yes"), ok(reply="No")),
        "flooded its stream": endless(progress("Busy")),
        f"more than {limits.STREAM_CHARS:,} characters": endless(delta("x" * 1000)),
        "ended without a result": lines(delta("Half")),
        "not a well-formed result": lines(delta(7), ok(reply="7")),
        "A line of the answer is over": lines(b"x" * (limits.RESULT_BYTES + 1)),
        "did not answer in time": lines(delta("Never"), asyncio.Event()),
    }
    for number, (cause, answer) in enumerate(causes.items()):
        seconds = 0.2 if "in time" in cause else 60
        await seller.sell(answer, name=f"bad{number}", timeout_seconds=seconds, **WRITER)
        task = await customer.task(agent=f"acme/bad{number}", **ORDER)
        assert cause in task["error"]["detail"]
        assert (task["output"], task["charge"]["total"]) == ({}, FREE)

    for keys, cause in (
        ({"streams": "word_count"}, "only a text can be streamed"),
        ({"streams": "reply"}, "not one of this capability's required outputs"),
    ):
        assert cause in (await seller.post("/v1/agents", manifest(capability(**keys)))).text


async def test_over_nats_a_lost_or_repeated_piece_does_no_harm(seller, customer):
    async with raw_instance(seller, **WRITER) as instance:
        task = await customer.task(wait=0.01, **ORDER)
        assignment, reply = await instance.take()
        pieces = [
            delta("a", index=0),
            delta("a", index=0),
            delta("b", index=1),
            delta("d", index=3),
        ]
        async with reading(customer, task) as reader:
            for update in (*pieces, {"status": "log", "message": "Hm\0"}, b"{", progress("Done")):
                await instance.send(f"{reply}.stream", update)
            await reader.until(lambda: len(reader.live) == 2)
            await instance.send(reply, ok(reply="abcd"))
            await reader.to_the_end()
    assert reader.live == [("delta", "ab"), ("progress", "Done"), ("delta", "cd")]
    assert attempts(await customer.wait_for(task)) == [("acme/agent", "verified")]
    log = await seller.read(f"/v1/attempts/{assignment['attempt_id']}/log")
    assert log["text"].startswith("Hm \nThe marketplace could not read an update: ")


async def test_a_flood_over_nats_is_cancelled_and_free(seller, customer):
    async with raw_instance(seller, **WRITER) as instance:
        ordering = asyncio.create_task(customer.task(**ORDER))
        assignment, reply = await instance.take()
        while not instance.control:
            for _ in range(1000):
                await instance.client.publish(f"{reply}.stream", b'{"status":"delta","text":"x"}')
            await instance.client.flush()
        task = await ordering
    assert instance.control[0] == {"type": "cancel", "attempt": assignment["attempt_id"]}
    assert "flooded its stream" in task["error"]["detail"]
    assert task["charge"]["total"] == FREE


async def test_in_a_workflow_each_piece_names_its_step(seller, customer):
    end = asyncio.Event()

    def echo(call):
        said = call["input"]["message"]
        return lines(delta(said), end, delta("!"), ok(reply=f"{said}!"))(call)

    await seller.sell(echo, **WRITER)
    steps = [{"id": id, "capability": "shop.chat", "input": {"message": id * 2}} for id in "ab"]
    task = await customer.task(wait=0.01, workflow=steps, input={})
    async with reading(customer, task) as first:
        await first.until(lambda: len(first.text) == 4)
    end.set()
    async with reading(customer, task, first.last_id) as second:
        await second.to_the_end()
    pieces = [(e["step"], e["text"]) for e in first.events + second.events if "text" in e]
    assert sorted(pieces[:2]) == [("a", "aa"), ("b", "bb")]
    assert sorted(pieces[2:]) == [("a", "!"), ("b", "!")]
