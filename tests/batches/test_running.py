"""A batch's rows are paid once and within its cap, whatever stops it."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from tests.harness import FAST_TIMERS, capability, eventually, failure, ok
from tests.harness.apps import App
from tests.harness.batches import at_rest, begin, count_words, resume, rows_of, run, texts
from tests.harness.browsers import reading
from tests.harness.files import LaterClock
from tests.harness.refusals import refusal
from tests.harness.webhooks import listen

pytestmark = pytest.mark.usefixtures("no_automatic_examples")


def standing(batch):
    return batch["status"], batch["completed"], batch["failed"], batch["spent"]


def seen(agent):
    return Counter(call["input"]["text"] for call in agent.calls)


async def test_an_estimate_spends_nothing_and_the_cap_counts_every_run(market, seller, customer):
    agent = await seller.sell(count_words, price="0.01")
    hook = await listen(customer, events=["batch.completed", "batch.paused"])

    batch = await run(customer, texts(60), metadata={"job": "7"})
    assert standing(batch) == ("estimated", 0, 0, "0.000000")
    assert batch["estimate"] == {"expected": "0.600000", "ceiling": "0.600000"}
    assert "no cap yet" in refusal(
        await customer.post(f"/v1/batches/{batch['id']}/resume", {}), 400
    )

    paused = await resume(customer, batch, max_price="0.255")
    assert standing(paused) == ("paused", 25, 0, "0.250000")
    assert paused["reason"]["code"] == "price_above_cap"
    assert standing(await resume(customer, batch, max_price="0.255")) == standing(paused)
    assert standing(await resume(customer, batch, max_price="0.6")) == (
        "completed",
        60,
        0,
        "0.600000",
    )

    rows = await rows_of(customer, batch)
    assert [row["output"] for row in rows] == [{"word_count": n % 9 + 1} for n in range(60)]
    assert list(seen(agent).values()) == [1] * 60
    assert (await customer.read(f"/v1/tasks/{rows[0]['task_id']}"))["metadata"] == {"job": "7"}
    notices = await hook.notices(3)
    assert sorted(each["type"] for each in notices) == ["batch.completed"] + ["batch.paused"] * 2
    stranger = await market.account("stranger")
    for route in ("", "/rows", "/results"):
        refusal(await stranger.get(f"/v1/batches/{batch['id']}{route}"), 404)


async def test_a_cap_that_just_covers_the_cost_finishes_every_row(market, seller, customer):
    def metered(call):
        return ok(tool_calls=3 * call["input"]["text"].endswith("5"), word_count=1)

    price = {"base": "0.01", "per_tool_call": "0.01", "included_tool_calls": 0}
    await seller.sell(metered, price=price, max_tool_calls=50)
    await (await market.account("rival")).sell(count_words, price="0.30")

    batch = await run(customer, texts(40), max_price="0.52", prefer="cost")

    assert standing(batch) == ("completed", 40, 0, "0.520000")


async def test_dearer_agents_get_only_the_money_that_is_spare(market, seller, customer):
    await seller.sell(count_words, price="0.01")
    await (await market.account("rival")).sell(count_words, price="0.05")

    batch = await run(customer, texts(50), max_price="0.58", prefer="quality", trials=True)

    assert standing(batch)[:3] == ("completed", 50, 0)
    assert float(batch["spent"]) <= 0.58


async def test_money_and_keys_that_run_out_pause_it_with_the_reason(market, seller):
    async def slow_after_seven(call):
        if len(agent.calls) > 7:
            await revoked.wait()
        return count_words(call)

    agent, revoked = await seller.sell(slow_after_seven), asyncio.Event()
    customer = await market.account("poor", credit="0.35")
    limited = await customer.new_key(budget={"amount": "0.50", "period": "month"})

    batch = await run(limited, texts(30), max_price="10")
    assert (standing(batch), batch["reason"]["code"]) == (
        ("paused", 3, 0, "0.300000"),
        "insufficient_funds",
    )
    await market.operator.send("/v1/accounts/poor/credits", {"amount": "10", "reason": "More"})
    batch = await resume(limited, batch)
    assert (batch["completed"], batch["reason"]["code"]) == (5, "budget_exceeded")

    other = await customer.new_key()
    await other.send(f"/v1/batches/{batch['id']}/resume", {"concurrency": 2})
    await eventually(lambda: len(agent.calls) == 9)
    await customer.delete(f"/v1/keys/{other.key_id}")
    revoked.set()
    batch = await at_rest(customer, batch)
    assert standing(batch) == ("paused", 9, 0, "0.900000")
    assert "revoked" in batch["reason"]["detail"]
    reader = await customer.new_key(scopes=["read"])
    refusal(await reader.post(f"/v1/batches/{batch['id']}/resume", {}), 403)
    assert standing(await resume(customer, batch)) == ("completed", 30, 0, "3.000000")


async def test_cancel_resume_and_retry_pay_for_no_row_twice(market, seller):
    async def answer(call):
        await released.wait()
        is_broken = call["input"]["text"].endswith("n3") and not is_fixed
        return failure("invalid_input") if is_broken else count_words(call)

    released, is_fixed = asyncio.Event(), False
    customer = await market.account("rich", credit="10")
    agent = await seller.sell(answer)
    batch = (await begin(customer, texts(12), max_price="5", concurrency=4)).json()
    path = f"/v1/batches/{batch['id']}"
    await eventually(lambda: len(agent.calls) == 4)

    async def is_cancelling():
        return (await customer.read(path))["status"] == "cancelling"

    cancelling = asyncio.create_task(customer.send(f"{path}/cancel"))
    await eventually(is_cancelling)
    assert "still running" in refusal(await customer.delete(path), 409)
    released.set()
    await cancelling
    assert standing(await at_rest(customer, batch)) == ("cancelled", 3, 1, "0.300000")
    assert standing(await resume(customer, batch)) == ("completed", 11, 1, "1.100000")
    [failed] = (await customer.read(f"{path}/rows?status=failed"))["items"]
    assert (failed["row"], failed["output"], failed["charge"]) == (4, {}, "0.000000")

    is_fixed = True
    assert standing(await resume(customer, batch, retry_failed=True)) == (
        "completed", 12, 0, "1.200000",
    )  # fmt: skip
    assert sorted(seen(agent).values()) == [1] * 11 + [2]

    first, second, *_ = await rows_of(customer, batch)
    await customer.send(f"/v1/tasks/{first['task_id']}/erase")
    erased = (await rows_of(customer, batch))[0]
    assert (erased["input"], erased["output"], erased["error"]["code"]) == ({}, {}, "erased")
    assert (await customer.delete(path)).status_code == 204
    refusal(await customer.get(path), 404)
    for row in (second, failed):
        assert (await customer.read(f"/v1/tasks/{row['task_id']}"))["erased_at"]


async def test_workflows_and_wants_run_and_a_row_paid_in_part_is_not_repeated(seller, customer):
    def answer(call):
        if call["capability"] == "text.shorten":
            return ok(summary=call["input"]["text"] * (20_000 if "n1" in str(call["input"]) else 1))
        if call["input"]["text"] == "n0":
            return failure("invalid_input")
        return count_words(call)

    agent = await seller.sell(answer, capability("text.shorten", outputs=["summary"]))
    steps = [
        {"id": "a", "capability": "text.shorten"},
        {"capability": "text.count_words", "bind": {"text": "a.summary"}},
    ]

    batch = await run(customer, texts(3), workflow=steps, max_price="0.60")
    assert standing(await resume(customer, batch, retry_failed=True)) == (
        "completed", 2, 1, "0.500000",
    )  # fmt: skip
    partial, large, _ = await rows_of(customer, batch)
    assert (partial["status"], partial["output"]) == ("partial", {"summary": "n0"})
    assert large["output"] == {"summary": "w n1" * 20_000, "word_count": 20_001}
    assert len(agent.calls) == 6

    rows = [{"Text": "a b", "word_count": 7, "id": 1}]
    [row] = await rows_of(customer, await run(customer, rows, want=["word_count"], max_price="1"))
    assert (row["output"], row["extra"]) == ({"word_count": 2}, {"word_count": 7, "id": 1})


async def test_a_question_fails_its_row_and_holds_up_no_other(seller, customer):
    question = {"status": "input_required", "question": "Which language?"}
    await seller.sell(lambda call: question if "n0" in str(call["input"]) else count_words(call))

    batch = await run(customer, texts(3), max_price="1")

    assert standing(batch)[:3] == ("completed", 2, 1)
    assert "Which language?" in (await rows_of(customer, batch))[0]["error"]["detail"]


async def test_another_server_finishes_the_batch_of_one_that_was_killed(deployment, sql):
    async def answer(call):
        if len(agent.calls) > 40:
            await killed.wait()
        return count_words(call)

    doomed, killed = await deployment.spawn(**FAST_TIMERS), asyncio.Event()
    agent = await (await doomed.account("seller")).sell(answer, price="0.01")
    customer = await doomed.account("customer", credit="10")
    batch = (await begin(customer, texts(200), max_price="1.50")).json()
    await eventually(lambda: len(agent.calls) > 45)

    doomed.process.kill()
    killed.set()
    first, second = [customer.at(await deployment.start(**FAST_TIMERS)) for _ in range(2)]

    assert standing(await at_rest(first, batch)) == ("paused", 150, 0, "1.500000")
    both = await asyncio.gather(*(resume(each, batch, max_price="2") for each in (first, second)))
    assert standing(both[0]) == ("completed", 200, 0, "2.000000")
    assert (await first.balance())["available"] == "8.000000"
    assert await sql.fetchval("SELECT count(*) FROM charges") == 200


async def test_an_app_runs_batches_within_its_budget_and_sees_no_others(market, seller, customer):
    await seller.sell(count_words)
    app, own = await App.register(market), await run(customer, texts(1))
    async with reading(market, customer) as reader:
        connected = app.holding(await app.connect(reader, {"amount": "0.20"}))

    batch = await run(connected, texts(5), max_price="1")

    assert (batch["completed"], batch["reason"]["code"]) == (2, "budget_exceeded")
    refusal(await connected.get(f"/v1/batches/{own['id']}/rows"), 404)
    refusal(await connected.post(f"/v1/batches/{own['id']}/resume", {"max_price": "1"}), 404)


async def test_old_batches_are_deleted_with_the_rows_that_never_ran(deployment, sql):
    market = await deployment.start(clock := LaterClock())
    await (await market.account("acme")).sell(count_words)
    customer = await market.account("alice", "1")
    await run(customer, texts(2))
    await run(customer, texts(3), max_price="0.10")

    for days, rows in ((0, 5), (2, 3), (31, 0)):
        clock.ahead = timedelta(days=days)
        await market.inner.retention.erase_old()
        assert await sql.fetchval("SELECT count(*) FROM batch_rows") == rows


async def test_a_retry_of_rows_that_still_fail_does_not_lock_the_agent_out(seller, customer):
    def answer(call):
        return failure() if call["input"]["text"][-1] in "048" else count_words(call)

    await seller.sell(answer, price="0.01")
    batch = await run(customer, texts(10), max_price="1", concurrency=1)

    assert standing(await resume(customer, batch, retry_failed=True))[:3] == ("completed", 7, 3)
    assert (await customer.task())["status"] == "completed"


async def test_a_low_cap_pauses_a_workflow_between_rows_and_not_within_them(market, seller):
    def answer(call):
        is_split = call["capability"] == "text.split"
        return ok(keywords=["a", "b", "c"]) if is_split else count_words(call)

    await seller.sell(answer, capability("text.split", outputs=["keywords"]))
    customer = await market.account("rich", credit="10")
    steps = [
        {"id": "a", "capability": "text.split"},
        {"capability": "text.count_words", "for_each": "a.keywords", "bind": {"text": "item"}},
    ]

    batch = await run(customer, texts(6), workflow=steps, max_price="1.50")

    assert standing(batch) == ("paused", 3, 0, "1.200000")
    assert standing(await resume(customer, batch)) == standing(batch)
    assert standing(await resume(customer, batch, max_price="2.40")) == (
        "completed", 6, 0, "2.400000",
    )  # fmt: skip


async def test_rows_run_side_by_side_under_a_cap_below_the_agents_ceiling(seller, customer):
    async def answer(call):
        if len(agent.calls) > 8:
            await eventually(lambda: len(agent.calls) == 12)
        return ok(tool_calls=1, word_count=1)

    price = {"base": "0.01", "per_tool_call": "0.01", "included_tool_calls": 0}
    agent = await seller.sell(answer, price=price, max_tool_calls=500)

    batch = await run(customer, texts(12), max_price="1")

    assert standing(batch) == ("completed", 12, 0, "0.240000")
