"""Erasing what tasks were given and gave, and keeping the books."""

import asyncio
from datetime import timedelta

import openai
import pytest

from piecework import Agent, AsyncClient, Context
from piecework.server import retention
from piecework.server.db.compression import decompress
from tests.cli.terminal import says
from tests.harness import capability, eventually, failure, never, ok, problem, statuses
from tests.harness.browsers import reading
from tests.harness.files import LaterClock, download, granted, on_disk, upload
from tests.harness.gateways import a2a_client, a2a_send, mcp_client, openai_client
from tests.harness.memory import CHAT
from tests.harness.models import scripted_model
from tests.harness.webhooks import listen

MARK = "zebrafish"
TEXT = {"text": f"One {MARK}"}


async def marked_columns(sql):
    """Every column of the whole database that has the mark, as text or as bytes."""
    found = set()
    for (table,) in await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        for row in await sql.fetch(f"TABLE {table}"):
            values = dict(row) | (
                {"state": decompress(row["state"])} if table == "task_rows" else {}
            )
            found |= {f"{table}.{name}" for name, value in values.items() if MARK in str(value)}
    return {name for name in found if not name.startswith("payloads_")}


async def books_of(market, customer, tasks):
    receipts = [await customer.read(f"/v1/tasks/{task['id']}/receipt") for task in tasks]
    entries = await customer.read("/v1/entries", params={"from": tasks[0]["created_at"][:10]})
    listed = await customer.read("/v1/tasks")
    return receipts, entries["items"], listed, await customer.balance(), await market.audit()


async def erase(party, task):
    return await party.post(f"/v1/tasks/{task['id']}/erase")


async def is_erased(party, task):
    return bool((await party.read(f"/v1/tasks/{task['id']}"))["erased_at"])


async def leave_marks_everywhere(market, seller, customer, model):
    """Tasks of each kind, in which every party says the mark wherever it can."""

    async def write_report(call):
        if not call.get("replies"):
            return {"status": "input_required", "question": f"{MARK}?", "continuation": MARK}
        agent = granted(market, call)
        paid, _ = [await upload(agent, MARK.encode(), name=f"{MARK}.txt") for _ in range(2)]
        return ok(report_file=paid, summary=MARK) | {"state": MARK, "remember": [MARK]}

    await seller.sell(ok(word_count=2), description="Counts words.", price="0.01")
    report = {"id": "text.report", "outputs": ["report_file", "summary"], "memory": True}
    await seller.sell(write_report, name="report", price="0.01", **report)
    faults = {"broken": failure(message=MARK), "garbled": ok(summary=[MARK]), "raw": MARK.encode()}
    faults |= {"handing": failure("needs_human", MARK), "judged": ok(summary=MARK)}
    for name, answer in faults.items():
        await seller.sell(answer, name=name, id=f"text.{name}", outputs=["summary"])
    model.answer = {"reason": f"It says {MARK}.", "score": 1}

    asking = await customer.task(
        capability="text.report",
        input=TEXT,
        conversation=MARK,
        checks={"summary": {"excludes": [MARK]}},
    )
    reply = {"message": MARK, "input": {"summary": MARK}}
    await customer.send(f"/v1/tasks/{asking['id']}/reply", reply)
    steps = [{"capability": f"text.{name}", "input": TEXT} for name in faults]
    steps += [{"capability": "text.count_words", "when": {"field": "input.text", "equals": MARK}}]
    quote = await customer.send("/v1/quotes", {"workflow": steps, "input": TEXT})
    return [
        await customer.wait_for(asking),
        await customer.task(quote=quote["id"]),
        await customer.task(goal=f"Count words {MARK}", input=TEXT, max_price="1"),
    ]


async def test_nothing_of_an_old_task_is_left_but_its_books(deployment, sql, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "_TASKS_AT_ONCE", 2)
    async with scripted_model() as model:
        settings = model.settings(judge_model="scripted", webhook_retry_seconds=3_000)
        market = await deployment.start(clock := LaterClock(), judge_budget_percent=0, **settings)
        seller, customer = await market.account("acme"), await market.account("alice", "5.00")
        for party in (seller, customer):
            await listen(party, never)
        tasks = await leave_marks_everywhere(market, seller, customer, model)
    other, books = await deployment.start(clock), await books_of(market, customer, tasks)
    everywhere = {
        *("task_rows.state", "payloads.input", "payloads.output", "payloads.diagnosis"),
        *("replies.reply", "quotes.proposal", "deliveries.body", "files.name", "notes.content"),
        *("notes.terms", "notes.conversation", "conversations.state", "conversations.name"),
    }
    assert [task["status"] for task in tasks] == ["completed", "failed", "completed"]
    assert (await marked_columns(sql), len(on_disk(tmp_path))) == (everywhere, 2)

    clock.ahead = timedelta(days=29, hours=23)
    await market.inner.retention.erase_old()
    assert await marked_columns(sql) == everywhere
    clock.ahead = timedelta(days=30, minutes=1)
    await asyncio.gather(market.inner.retention.erase_old(), other.inner.retention.erase_old())
    await market.inner.file_access.file_store.clear()

    readable = 'SELECT "order" FROM tasks UNION SELECT coalesce(input, output) FROM full_attempts'
    assert [value for (value,) in await sql.fetch(readable)] == [None]
    assert await marked_columns(sql) <= {"payloads.input"}
    clock.ahead = timedelta(days=62)
    await market.inner.retention.erase_old()
    assert (await marked_columns(sql), on_disk(tmp_path)) == (set(), set())
    clock.ahead = timedelta(days=30, minutes=1)
    assert await books_of(market, customer, tasks) == books
    for task in tasks:
        left = await customer.read(f"/v1/tasks/{task['id']}")
        assert (left["output"], bool(left["erased_at"])) == ({}, True)
        assert (left["status"], statuses(left)) == (task["status"], statuses(task))
        assert left["charge"] == task["charge"]
        attempts = (await seller.read(f"/v1/traces/{task['id']}"))["attempts"]
        assert {(a["erased"], str(a["input"]), a["output"]) for a in attempts} == {
            (True, "{}", None)
        }
    assert (await customer.get(f"/v1/tasks/{tasks[1]['id']}/events")).text.count("event: step") > 5
    await market.operator.send(f"/v1/tasks/{tasks[0]['id']}/refunds", {"reason": "Goodwill"})
    refunded = await customer.read(f"/v1/tasks/{tasks[0]['id']}")
    assert (refunded["charge"]["refunded"], bool(refunded["erased_at"])) == ("0.010000", True)


async def test_what_is_still_needed_waits(deployment):
    market = await deployment.start(clock := LaterClock(), retention_days=14)
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    booking = {"id": "room.book", "effects": ["room_booked"], "undo": "room.release"}
    await seller.sell(failure(), capability("room.release"), name="room", **booking)
    await seller.sell(never, name="slow", id="text.ponder", timeout_seconds=100)
    await seller.sell(ok(word_count=3))
    contested, booked = await customer.task(), await customer.task(capability="room.book")
    running, plain = await customer.task(capability="text.ponder", wait=0), await customer.task()
    contest = await customer.send(f"/v1/tasks/{contested['id']}/contest", {"reason": "Wrong"})

    async def erased_after(days):
        clock.ahead = timedelta(days=days)
        await market.inner.retention.erase_old()
        return [await is_erased(customer, task) for task in (plain, contested, booked, running)]

    assert await erased_after(15) == [True, False, False, False]
    for task in (contested, booked, running):
        assert problem(await erase(customer, task)) == (409, "conflict")
    await market.operator.send(f"/v1/contests/{contest['id']}/reject", {"reason": "Right"})
    await market.operator.post(f"/v1/failed-undos/{booked['steps'][0]['id']}/resolve")
    await customer.send(f"/v1/tasks/{running['id']}/cancel")
    assert await erased_after(28.9) == [True, True, True, False]
    assert await erased_after(29.1) == [True, True, True, True]


async def test_a_customer_erases_a_task_with_its_hires_and_files(
    market, seller, rival, customer, sql, tmp_path
):
    agent = Agent("boss", version="1.0.0", description="Has the counting done.")

    @agent.capability("text.report", outputs=["report_file"], price="0.10")
    async def report(text: str, context: Context):
        """Reports."""
        await context.call("text.count_words", {"text": text})
        return {"report_file": (await context.upload(text.encode(), name=MARK)).id}

    await rival.sell(ok(word_count=2), price="0.01")
    await market.operator.send("/v1/accounts/acme/credits", {"amount": "1", "reason": "To hire"})
    async with agent.serving(market.url, seller.key):
        task = await customer.task(capability="text.report", input=TEXT)
    kept, reader = await customer.task(), await customer.new_key(scopes=["read"])
    assert await download(customer, task["output"]["report_file"]) == TEXT["text"].encode()
    assert problem(await erase(seller, task)) == (404, "not_found")
    assert problem(await erase(reader, task)) == (403, "forbidden")

    async with AsyncClient(market.url, customer.key) as client:
        erased = await client.erase(task["id"])
        assert await client.erase(task["id"]) == erased

    assert (await marked_columns(sql), on_disk(tmp_path)) == (set(), set())
    assert await customer.read(f"/v1/tasks/{kept['id']}") == kept
    assert "erased" in (await customer.get(f"/v1/tasks/{task['id']}/request")).json()["detail"]
    assert "erased" in await says(customer, f"tasks show {task['id']}")
    async with reading(market, customer) as page:
        await page.open(f"/tasks/{kept['id']}")
        assert await page.submit(f"/tasks/{kept['id']}/erase") == 200
        assert "This task was erased" in page.text
        assert "Receipt" in page.text
    attempt_id = task["steps"][0]["attempts"][0]["id"]
    async with reading(market, seller) as page:
        await page.open(f"/sell/listings/boss/attempts/{task['id']}/{attempt_id}")
        assert "Its task was erased" in page.text


async def test_a_replay_of_an_erased_task_runs_nothing_at_any_door(seller, customer):
    endpoint = await seller.sell(ok(word_count=2))
    chat = {"model": "text.count_words", "messages": [{"role": "user", "content": "One two"}]}
    async with (
        a2a_client(customer) as a2a,
        mcp_client(customer) as mcp,
        openai_client(customer) as completions,
    ):

        async def order_at_each():
            task = await customer.task(key="api")
            [sent] = await a2a_send(a2a, {"text": "One two"}, messageId="a2a")
            called = await mcp.call_tool("text_count_words", TEXT, meta={"idempotency_key": "mcp"})
            return task, sent["task"], called

        async def complete():
            await completions.chat.completions.create(
                **chat, extra_headers={"Idempotency-Key": "c"}
            )

        first, first_sent, _ = await order_at_each()
        await complete()
        for task in (await customer.read("/v1/tasks"))["items"]:
            assert (await erase(customer, task)).status_code == 200

        task, sent, called = await order_at_each()
        with pytest.raises(openai.APIStatusError, match="erased") as refusal:
            await complete()

    assert (task["id"], task["output"], bool(task["erased_at"])) == (first["id"], {}, True)
    assert (sent["id"], "artifacts" in sent) == (first_sent["id"], False)
    assert sent["status"]["message"]["parts"][0]["text"].startswith("erased: ")
    assert (called.is_error, "erased" in called.content[0].text) == (True, True)
    assert (refusal.value.status_code, len(endpoint.calls)) == (410, 4)
    assert (await customer.balance())["available"] == "0.600000"
    assert problem(await customer.order(key="api", input=TEXT)) == (409, "idempotency_conflict")


async def contest(party, task):
    return await party.post(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})


async def test_erasing_waives_the_contest_and_says_so_first(market, seller, customer):
    await seller.sell(ok(word_count=2))
    task = await customer.task()
    assert "waive contesting" in await says(customer, f"tasks erase {task['id']}", exits=2)

    async with reading(market, customer) as page:
        await page.open(path := f"/tasks/{task['id']}")
        assert "Erasing waives your right to dispute" in page.text
        assert "Dispute this task" in page.text
        await page.submit(f"{path}/erase")
        assert "Dispute this task" not in page.text

    assert problem(refusal := await contest(customer, task)) == (409, "conflict")
    assert "You erased this task" in refusal.json()["detail"]


async def test_neither_the_operator_nor_age_takes_the_evidence_for_a_contest(deployment):
    market = await deployment.start(clock := LaterClock(), retention_days=1)
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=2))
    contested, refunded, old = [await customer.task() for _ in range(3)]
    await market.operator.send(f"/v1/tasks/{refunded['id']}/refunds", {"reason": "Goodwill"})

    assert problem(await erase(market.operator, contested)) == (409, "conflict")
    assert (await erase(market.operator, refunded)).status_code == 200
    clock.ahead = timedelta(days=13, hours=23)
    await market.inner.retention.erase_old()
    assert (await contest(customer, contested)).is_success
    assert (await market.operator.read(f"/v1/tasks/{contested['id']}"))["output"]

    clock.ahead = timedelta(days=14, minutes=1)
    assert (await erase(market.operator, old)).status_code == 200


async def remembering_chat(seller):
    def answer(call):
        heard = [*(call.get("state") or []), call["input"]["message"]]
        return ok(reply=" ".join(heard)) | {"state": heard, "remember": heard[-1:]}

    return await seller.sell(answer, **CHAT, memory=True)


async def say(customer, message, conversation=MARK, **more):
    request = {"capability": CHAT["id"], "input": {"message": message}}
    return await customer.task(**request, conversation=conversation, **more)


@pytest.mark.parametrize("way", ["web", "api", "command"])
async def test_a_conversation_is_erased_whole(market, seller, customer, sql, monkeypatch, way):
    monkeypatch.setattr(retention, "_TASKS_AT_ONCE", 2)
    await remembering_chat(seller)
    turns = [await say(customer, f"{MARK} {number}") for number in range(3)]
    other = await say(customer, "Hello", "another")

    if way == "web":
        async with reading(market, customer) as page:
            await page.open(path := f"/tasks/{turns[1]['id']}")
            await page.submit(f"{path}/erase")
            assert "The conversation is erased" in page.text
    elif way == "api":
        assert (await customer.delete(f"/v1/memory/conversations?name={MARK}")).is_success
    else:
        await says(customer, f"memory erase --conversation {MARK} --yes")

    assert await marked_columns(sql) == set()
    assert await customer.read(f"/v1/tasks/{other['id']}") == other
    assert problem(await contest(customer, turns[0])) == (409, "conflict")
    assert (await say(customer, "Again"))["output"] == {"reply": "Again"}


async def test_a_conversation_in_use_or_under_contest_is_left_whole(seller, customer):
    agent = await remembering_chat(seller)
    first, path = await say(customer, "One"), f"/v1/memory/conversations?name={MARK}"
    agent.answer = never
    running = await say(customer, "Two", wait=0)

    assert running["id"] in (await customer.delete(path)).json()["detail"]
    await customer.send(f"/v1/tasks/{running['id']}/cancel")
    await contest(customer, first)
    assert first["id"] in (await customer.delete(path)).json()["detail"]
    assert not await is_erased(customer, running)


async def test_a_running_turn_does_not_bring_back_an_erased_state(seller, customer):
    agent, is_erased_now = await remembering_chat(seller), asyncio.Event()
    await say(customer, "Secret")
    at_once = agent.answer

    async def slowly(call):
        await is_erased_now.wait()
        return at_once(call)

    agent.answer = slowly
    running = await say(customer, "Two", wait=0)
    await eventually(lambda: len(agent.calls) == 2)
    await customer.delete("/v1/memory")
    is_erased_now.set()
    await customer.wait_for(running)

    assert (await say(customer, "Three"))["output"] == {"reply": "Three"}
