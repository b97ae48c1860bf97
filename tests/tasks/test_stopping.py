"""Cancelling, deadlines, and questions for the customer."""

from piecework_schemas import limits
from tests.harness import attempts, eventually, failure, never, ok, problem, statuses
from tests.harness.clocks import SkippingClock

METERED = {"base": "0.10", "per_second": "0.002", "per_tool_call": "0.005"}
QUESTION = {"status": "input_required", "question": "Which page?", "fields": ["page_url"]}


async def test_cancelling_costs_what_the_sent_step_has_run_up(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    slow = await seller.sell(never, id="text.sum", outputs=["summary"], price=METERED)
    later = await seller.sell(ok(word_count=3), name="later")
    steps = [
        {"id": "a", "capability": "text.sum"},
        {"id": "b", "capability": "text.count_words", "depends_on": ["a"]},
    ]
    task = await customer.task(workflow=steps, wait=0.01)
    await eventually(lambda: slow.calls)
    clock.seconds += 40

    task = await customer.at(await deployment.start()).send(f"/v1/tasks/{task['id']}/cancel")

    assert (task["status"], statuses(task)) == ("cancelled", {"a": "cancelled", "b": "cancelled"})
    assert (task["charge"]["total"], task["output"], later.calls) == ("0.120000", {}, [])
    balance = await customer.balance()
    assert (balance["available"], balance["held"]) == ("0.880000", "0.000000")
    assert await customer.send(f"/v1/tasks/{task['id']}/cancel") == task


async def test_cancelling_a_finished_task_changes_nothing(seller, customer):
    await seller.sell(ok(word_count=3))
    task = await customer.task()
    assert await customer.send(f"/v1/tasks/{task['id']}/cancel") == task


async def test_a_deadline_ends_the_task_free_of_charge(seller, rival, customer):
    slow = await seller.sell(never, price="0.01")
    other = await rival.sell(never, price="0.50")

    task = await customer.task(deadline_seconds=0.5, prefer="cost", trials=False)

    assert (task["status"], task["error"]["code"]) == ("failed", "deadline_exceeded")
    assert (task["charge"]["total"], other.calls) == ("0.000000", [])
    assert all(call["timeout_seconds"] <= 0.5 for call in slow.calls)


async def test_the_meter_stops_while_a_question_waits(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")

    def work(call):
        clock.seconds += 20
        if "replies" not in call:
            return QUESTION | {"usage": {"tool_calls": 8}}
        return ok(tool_calls=4, word_count=3)

    agent = await seller.sell(work, price=METERED, optional_inputs=["page_url"])
    response = await customer.order(wait=300)
    task, path = response.json(), response.headers["Location"]
    assert (response.status_code, task["status"]) == (202, "input_required")
    assert [(q["text"], q["fields"]) for q in task["questions"]] == [("Which page?", ["page_url"])]
    clock.seconds += 1000

    elsewhere = customer.at(await deployment.start())
    wrong = await elsewhere.post(f"{path}/reply", {"input": {"page_url": 5}})
    reply = {"message": "This one", "input": {"page_url": "https://example.com/"}}
    task = await elsewhere.send(f"{path}/reply", reply, headers={"Prefer": "wait=30"})

    assert problem(wrong) == (422, "invalid_input")
    assert (task["status"], task["questions"]) == ("completed", [])
    step = task["steps"][0]
    assert (step["seconds"], step["tool_calls"], step["charge"]["total"]) == (40, 12, "0.130000")
    again = agent.calls[1]
    assert (again["step_id"], again["timeout_seconds"], again["max_tool_calls"]) == (
        step["id"],
        100,
        42,
    )
    assert again["input"]["page_url"] == "https://example.com/"
    assert again["replies"] == [{"question": "Which page?", **reply}]
    assert problem(await customer.post(f"{path}/reply", reply)) == (409, "conflict")


async def test_an_unanswered_question_expires_free_of_charge(deployment):
    market = await deployment.start(reply_seconds=0.2)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    await seller.sell(QUESTION)
    path = (await customer.order()).headers["Location"]

    await customer.get(f"{path}/events")

    task = await customer.read(path)
    assert (task["status"], task["error"]["code"]) == ("failed", "no_reply")
    assert (await customer.balance())["available"] == "1.000000"


async def test_the_rounds_of_questions_are_bounded(seller, customer):
    await seller.sell(QUESTION)
    task = await customer.task()
    for _ in range(limits.QUESTIONS_PER_STEP):
        assert task["status"] == "input_required"
        path, wait = f"/v1/tasks/{task['id']}/reply", {"Prefer": "wait=30"}
        task = await customer.send(path, {"message": "Any"}, headers=wait)
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")


async def test_cancelling_at_a_question_costs_what_was_run_up(seller, customer):
    await seller.sell(QUESTION)
    task = await customer.send(f"/v1/tasks/{(await customer.task())['id']}/cancel")
    assert (task["status"], task["charge"]["total"]) == ("cancelled", "0.100000")
    assert task["questions"] == []


async def test_handing_over_to_a_person_is_free(seller, customer):
    await seller.sell(failure("needs_human", "A person must look at this."))
    task = await customer.task()
    assert attempts(task) == [("acme/agent", "needs_human")]
    assert (task["error"]["code"], task["charge"]["total"]) == ("needs_human", "0.000000")


async def test_cancelling_before_an_http_step_is_sent_is_free(sql, seller, customer):
    agent = await seller.sell(ok(word_count=3))
    request = {"capability": "text.count_words", "input": {"text": "a"}, "conversation": "c"}
    quote = await customer.send("/v1/quotes", request)
    async with sql.transaction():
        await sql.execute("LOCK TABLE conversations")
        task = await customer.task(quote=quote["id"], wait=0.01)
        await customer.send(f"/v1/tasks/{task['id']}/cancel")
    task = await customer.wait_for(task)
    assert (task["status"], task["charge"]["total"], agent.calls) == ("cancelled", "0.000000", [])


async def test_a_rival_is_not_blamed_for_anothers_questions(seller, rival, customer):
    await seller.sell(QUESTION, price="0.01")
    await rival.sell(QUESTION, price="0.50")
    task = await customer.task(prefer="cost", trials=False)
    path = f"/v1/tasks/{task['id']}/reply"
    assert problem(await customer.post(path, {"input": {"page_url": None}}))[0] == 400
    for _ in range(limits.QUESTIONS_PER_STEP):
        task = await customer.send(path, {"message": "Yes"}, headers={"Prefer": "wait=30"})
    assert attempts(task)[-1] == ("rival/agent", "error")
    assert (await rival.read("/v1/agents/rival/agent"))["scores"]["text.count_words"][
        "samples"
    ] == 0
