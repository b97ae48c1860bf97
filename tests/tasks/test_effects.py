"""Steps that change the world: never twice, and undone where that was promised."""

import asyncio

from piecework import Agent
from tests.harness import (
    FAST_TIMERS,
    attempts,
    capability,
    eventually,
    failure,
    manifest,
    never,
    ok,
    problem,
    statuses,
)

CHEAPEST = {"prefer": "cost", "trials": False}


def booking(thing, **keys):
    return {"id": f"{thing}.book", "outputs": ["summary"], "effects": [f"{thing}_booked"], **keys}


async def sell_with_undo(seller, thing, book, undo=None, **keys):
    def answer(call):
        answer = (undo or ok(message="Undone.")) if "undoes" in call else book
        return answer(call) if callable(answer) else answer

    release = capability(f"{thing}.release", price="5", outputs=["message"])
    return await seller.sell(
        answer, release, name=thing, **booking(thing, undo=release["id"], **keys)
    )


async def test_a_step_that_may_have_acted_goes_to_no_rival(seller, rival, customer):
    other = await rival.sell(ok(summary="Booked."), **booking("room", price="0.50"))
    for name, answer in {"slow": never, "broken": failure(), "garbled": ok(summary=1)}.items():
        await seller.sell(answer, name=name, **booking("room", price="0.01", timeout_seconds=0.3))
        task = await customer.task(
            capability="room.book", allow=[f"acme/{name}", "rival"], **CHEAPEST
        )
        assert task["status"] == "failed"
        assert "no other agent was tried" in task["error"]["detail"]
    assert other.calls == []


async def test_the_agents_word_that_nothing_was_done_frees_the_step(seller, rival, customer):
    await seller.sell(failure(nothing_done=True), **booking("room", price="0.01"))
    await rival.sell(ok(summary="Booked."), **booking("room", price="0.50"))
    task = await customer.task(capability="room.book", **CHEAPEST)
    assert attempts(task) == [("acme/agent", "error"), ("rival/agent", "verified")]


async def test_a_later_nothing_done_does_not_clear_an_earlier_doubt(seller, rival, customer):
    answers = iter([failure(retryable=True), failure(nothing_done=True)])
    await seller.sell(lambda _: next(answers), **booking("room", price="0.01"))
    other = await rival.sell(ok(summary="Booked."), **booking("room", price="0.50"))
    assert (await customer.task(capability="room.book", **CHEAPEST))["status"] == "failed"
    assert other.calls == []


async def test_a_successful_undo_frees_the_step(seller, rival, customer):
    await sell_with_undo(seller, "room", never, price="0.01", timeout_seconds=0.3)
    await rival.sell(ok(summary="Booked."), **booking("room", price="0.50"))
    task = await customer.task(capability="room.book", **CHEAPEST)
    assert [outcome for _, outcome in attempts(task)] == ["timeout", "undone", "verified"]
    assert task["charge"]["total"] == "0.500000"


async def test_a_rollback_undoes_in_reverse_for_free_and_the_steps_stay_paid(
    seller, rival, customer
):
    undone = []

    def undo(call):
        undone.append((call["capability"], call["undoes"]))
        return ok(message="Undone.")

    await sell_with_undo(seller, "room", ok(summary="Room."), undo)
    await sell_with_undo(rival, "car", ok(summary="Car."), undo, requires=["room_booked"])
    await rival.sell(failure(), requires=["car_booked"])
    steps = [
        {"id": id.partition(".")[0], "capability": id}
        for id in ("text.count_words", "car.book", "room.book")
    ]

    task = await customer.task(workflow=steps, on_failure="rollback")

    assert statuses(task) == {"room": "rolled_back", "car": "rolled_back", "text": "failed"}
    room, car, _ = (step["id"] for step in task["steps"])
    assert undone == [("car.release", car), ("room.release", room)]
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.200000")
    assert task["steps"][0]["output"] == {"summary": "Room."}


async def test_a_failed_undo_is_flagged_for_the_operator(market, seller, customer):
    await sell_with_undo(seller, "room", ok(summary="Room."), undo=failure())
    await seller.sell(failure(), requires=["room_booked"])
    steps = [{"capability": "room.book"}, {"capability": "text.count_words"}]

    task = await customer.task(workflow=steps, on_failure="rollback")

    step = task["steps"][0]
    assert (step["status"], attempts(task)[-1]) == ("completed", ("acme/room", "undo_failed"))
    assert "could not be undone" in step["flags"][0]
    [flagged] = (await market.operator.read("/v1/failed-undos"))["items"]
    assert (flagged["id"], flagged["task_id"], flagged["agent"]) == (
        step["id"],
        task["id"],
        "acme/room",
    )
    assert problem(await customer.get("/v1/failed-undos")) == (403, "forbidden")
    await market.operator.post(f"/v1/failed-undos/{step['id']}/resolve")
    assert (await market.operator.read("/v1/failed-undos"))["items"] == []


async def test_a_precondition_must_be_caused_or_stated(seller, customer):
    await seller.sell(ok(word_count=3), requires=["room_booked"])
    refused = await customer.order()
    assert problem(refused) == (422, "no_plan")
    assert "room_booked" in refused.json()["detail"]
    assert (await customer.task(facts=["room_booked"]))["status"] == "completed"


async def test_a_handover_does_not_run_an_effect_on_a_second_instance(deployment):
    staying, leaving = await deployment.start(**FAST_TIMERS), await deployment.start(**FAST_TIMERS)
    seller, customer = await staying.account("acme"), await staying.account("alice", "1.00")
    booked, may_answer = [], asyncio.Event()

    def instance(name):
        agent = Agent("hotel", version="1.0.0", description="Books.")

        @agent.capability(
            "room.book",
            outputs=["summary"],
            price="0.10",
            effects=["room_booked"],
            timeout_seconds=60,
        )
        async def book(text: str):
            """Books a room."""
            booked.append(name)
            await may_answer.wait()
            return {"summary": "Booked."}

        return agent.serving(staying.url, seller.key)

    async with instance("one"), instance("two"):
        task = await customer.at(leaving).task(capability="room.book", wait=0.5)
        await eventually(lambda: booked)
        await leaving.stop()

        async def is_resent():
            return attempts(await customer.read(f"/v1/tasks/{task['id']}"))

        await eventually(is_resent)
        may_answer.set()
        task = await customer.wait_for(task)
    assert len(booked) == 1, (booked, attempts(task))


async def test_an_empty_fan_out_causes_no_fact(seller, customer):
    await seller.sell(ok(summary="Room."), name="hotel", **booking("room"))
    after = await seller.sell(ok(word_count=3), requires=["room_booked"])
    steps = [
        {
            "id": "each",
            "capability": "room.book",
            "for_each": "input.texts",
            "bind": {"text": "item"},
        },
        {"id": "after", "capability": "text.count_words"},
    ]
    response = await customer.order(workflow=steps, input={"texts": [], "text": "x"})
    assert after.calls == [], (statuses(response.json()), response.json()["charge"])


async def test_either_branch_may_cause_a_fact(seller, customer):
    await seller.sell(ok(summary="Room."), name="hotel", **booking("room"))
    await seller.sell(ok(word_count=3), requires=["room_booked"])
    steps = [
        {
            "id": "short",
            "capability": "room.book",
            "when": {"field": "input.text", "max_length": 5},
        },
        {"id": "long", "capability": "room.book", "when": {"field": "input.text", "min_length": 6}},
        {"id": "after", "capability": "text.count_words"},
    ]
    task = await customer.task(workflow=steps)
    assert statuses(task)["after"] == "completed", (task["status"], statuses(task))


async def test_a_result_that_fails_a_customers_check_is_undone_and_stays_unseen(seller, customer):
    release = capability("room.release", inputs=["summary"], outputs=["message"])
    hotel = await seller.sell(
        lambda call: ok(message="Undone.") if "undoes" in call else ok(summary="Booking 17."),
        release,
        **booking("room", undo="room.release", accepts_checks=True),
    )
    task = await customer.task(capability="room.book", checks={"summary": {"max_length": 1}})
    assert [outcome for _, outcome in attempts(task)] == ["check_failed", "undone"]
    assert hotel.calls[1]["input"] == {"summary": "Booking 17."}
    assert "Booking 17" not in (await customer.get(f"/v1/traces/{task['id']}")).text


async def test_no_rival_is_hired_once_a_rollback_is_certain(seller, rival, customer):
    async def late_refusal(call):
        async def has_failed():
            return (
                "failed" in statuses(await customer.read(f"/v1/tasks/{call['task_id']}")).values()
            )

        await eventually(has_failed)
        return failure(nothing_done=True)

    await seller.sell(failure(), name="broken")
    await seller.sell(late_refusal, name="cheap", **booking("room", price="0.01"))
    dear = await sell_with_undo(rival, "room", ok(summary="Room."), price="0.50")
    steps = [{"capability": "room.book"}, {"capability": "text.count_words"}]
    task = await customer.task(workflow=steps, on_failure="rollback", **CHEAPEST)
    assert (task["status"], dear.calls) == ("failed", [])


async def test_an_effect_left_at_an_unanswered_question_is_undone(deployment):
    market = await deployment.start(reply_seconds=0.2)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    await sell_with_undo(seller, "room", {"status": "input_required", "question": "Sure?"})
    path = (await customer.order(capability="room.book")).headers["Location"]
    await customer.get(f"{path}/events")
    task = await customer.read(path)
    assert (task["error"]["code"], attempts(task)[-1][1]) == ("no_reply", "undone")


async def test_a_restart_does_not_make_an_imported_agent_act_twice(deployment):
    first = await deployment.start(**FAST_TIMERS)
    seller, customer = await first.account("acme"), await first.account("alice", credit="1")
    endpoint = first.host(never)
    origin, _, path = endpoint.url.rpartition("/")
    routes = {"text.count_words": {"method": "POST", "path": f"/{path}"}}
    mapping = {"text": "body.text", "word_count": "body.words"}
    offer = capability(effects=["booked"], mapping=mapping)
    runtime = {"kind": "openapi", "url": origin, "routes": routes}
    await seller.send("/v1/agents", manifest(offer, runtime=runtime))
    task = await customer.task(wait=0)
    await eventually(lambda: endpoint.calls)

    second = await deployment.start(**FAST_TIMERS)
    await first.stop()

    task = await customer.at(second).wait_for(task)
    assert (task["status"], attempts(task)) == ("failed", [("acme/agent", "interrupted")])
    assert (len(endpoint.calls), task["charge"]["total"]) == (1, "0.000000")
