"""A customer's deadline, cap or cancellation does not cut off a step that may have acted."""

import asyncio
from datetime import datetime, timedelta

from piecework import Agent, Context
from tests.harness import FAST_TIMERS, attempts, eventually, failure, never, ok, statuses
from tests.harness.clocks import SkippingClock
from tests.harness.instances import raw_instance
from tests.tasks.test_effects import booking, sell_with_undo

MAY_HAVE_HAPPENED = "may have happened"


def after(seconds, answer):
    async def late(_):
        await asyncio.sleep(seconds)
        return answer

    return late


async def test_a_booking_outlives_the_deadline_and_is_paid(seller, customer):
    hotel = await seller.sell(after(1.3, ok(summary="Booked.")), **booking("room"))
    later = await seller.sell(ok(word_count=3), name="later", requires=["room_booked"])
    steps = [{"id": "a", "capability": "room.book"}, {"id": "b", "capability": "text.count_words"}]

    task = await customer.task(workflow=steps, deadline_seconds=1)

    assert statuses(task) == {"a": "completed", "b": "skipped"}
    assert (task["output"], task["charge"]["total"]) == ({"summary": "Booked."}, "0.100000")
    assert (task["error"]["code"], len(hotel.calls), later.calls) == ("deadline_exceeded", 1, [])


async def test_a_hired_booking_outlives_its_hirers_deadline(market, seller, rival, customer):
    hotel = Agent("hotel", version="1", description="Books.")
    broker = Agent("broker", version="1", description="Hires.")

    @hotel.capability("room.book", outputs=["summary"], price="0.10", effects=["room_booked"])
    async def book(text: str, context: Context):
        """Books a room."""
        await asyncio.sleep(1.8)
        return {"summary": "Booked."}

    @broker.capability("trip.plan", outputs=["summary"], price="0.20")
    async def plan(text: str, context: Context):
        """Hires a hotel."""
        return (await context.call("room.book", {"text": text})).output

    await market.operator.send("/v1/accounts/rival/credits", {"amount": "1", "reason": "To hire"})
    async with hotel.serving(market.url, seller.key), broker.serving(market.url, rival.key):
        await customer.task(capability="trip.plan", deadline_seconds=1.5)
        [hire] = (await rival.read("/v1/tasks"))["items"]
        hire = await rival.wait_for(hire)

    assert (hire["status"], hire["charge"]["total"]) == ("completed", "0.100000")


async def test_a_cap_limits_a_bookings_bill_and_not_its_work(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "9")

    def book(_):
        clock.seconds += 45
        return ok(tool_calls=20, summary="Booked.")

    price = {"base": "1.00", "per_second": "0.01", "per_tool_call": "0.01"}
    hotel = await seller.sell(book, **booking("room", price=price))

    task = await customer.task(capability="room.book", max_price="1.00")

    assert (task["status"], task["charge"]["total"]) == ("completed", "1.000000")
    assert (hotel.calls[0]["timeout_seconds"], hotel.calls[0]["max_tool_calls"]) == (120, 50)
    [step] = task["steps"]
    assert (step["seconds"], step["tool_calls"], step["attempts"][0]["seconds"]) == (30, 10, 45)


async def test_a_booking_that_waits_for_room_is_not_sent_after_the_deadline(seller, customer):
    async with raw_instance(seller, capacity=1, **booking("room")) as hotel:
        first = await customer.task(capability="room.book", wait=0)
        _, reply_subject = await hotel.take()

        second = await customer.task(capability="room.book", deadline_seconds=0.3, wait=5)

        assert (second["error"]["code"], hotel.work.empty()) == ("deadline_exceeded", True)
        assert MAY_HAVE_HAPPENED not in str(second)
        await hotel.send(reply_subject, ok(summary="Booked."))
        await customer.wait_for(first)


async def test_a_booking_is_asked_again_after_a_restart_past_the_deadline(deployment):
    first = await deployment.start(**FAST_TIMERS)
    seller, customer = await first.account("acme"), await first.account("alice", "1")
    hotel = await seller.sell(never, **booking("room"))
    task = await customer.task(capability="room.book", deadline_seconds=30, wait=0)
    await eventually(lambda: hotel.calls)
    await first.stop()
    hotel.answer, clock = ok(summary="Booked."), SkippingClock()
    clock.seconds = 40

    task = await customer.at(await deployment.start(clock, **FAST_TIMERS)).wait_for(task)

    ended, began = map(datetime.fromisoformat, (task["finished_at"], task["created_at"]))
    assert ended - began > timedelta(seconds=30)
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.100000")
    assert len({call["step_id"] for call in hotel.calls}) == 1


async def test_a_cancelled_booking_that_is_nearly_done_is_delivered(seller, customer):
    hotel = await sell_with_undo(seller, "room", after(1, ok(summary="Booked.")))

    async def cancelled(**options):
        hotel.calls.clear()
        task = await customer.task(capability="room.book", wait=0, **options)
        await eventually(lambda: hotel.calls)
        return await customer.wait_for(await customer.send(f"/v1/tasks/{task['id']}/cancel"))

    kept, undone = await cancelled(), await cancelled(on_failure="rollback")

    assert (kept["status"], kept["output"]) == ("completed", {"summary": "Booked."})
    assert (undone["status"], undone["steps"][0]["status"]) == ("cancelled", "rolled_back")


async def test_a_cancelled_booking_that_hangs_is_undone_or_reported(seller, customer):
    room = await sell_with_undo(seller, "room", never)
    car = await seller.sell(never, name="car", **booking("car"))
    steps = [{"id": thing, "capability": f"{thing}.book"} for thing in ("room", "car")]
    task = await customer.task(workflow=steps, wait=0)
    await eventually(lambda: room.calls and car.calls)

    task = await customer.wait_for(await customer.send(f"/v1/tasks/{task['id']}/cancel"))

    assert (task["status"], task["charge"]["total"]) == ("cancelled", "0.200000")
    assert [outcome for _, outcome in attempts(task)] == ["cancelled", "undone"]
    assert [MAY_HAVE_HAPPENED in str(step["flags"]) for step in task["steps"]] == [False, True]
    assert f'"car" {MAY_HAVE_HAPPENED}' in task["error"]["detail"]


async def test_the_customer_is_told_of_every_unknown_outcome(seller, customer):
    for name, answer, is_unknown in [
        ("slow", never, True),
        ("broken", failure(), True),
        ("garbled", ok(summary=1), True),
        ("idle", failure(nothing_done=True), False),
    ]:
        await seller.sell(answer, name=name, **booking("room", timeout_seconds=0.5))
        task = await customer.task(capability="room.book", agent=f"acme/{name}")
        told = task["error"]["detail"], str(task["steps"][0]["flags"])
        assert [MAY_HAVE_HAPPENED in words for words in told] == [is_unknown] * 2, name
