"""Other people's JavaScript clients, each with its defaults."""

import asyncio
from datetime import UTC, datetime, timedelta

from tests.gateways.test_giving_up import BOOKING, Desk
from tests.gateways.test_responses import HELLO, USED
from tests.harness import capability, eventually, failure
from tests.harness.clocks import SetClock
from tests.harness.gateways import CHAT, spent
from tests.harness.javascript import run_script


async def test_the_ai_sdk_generates_and_streams_and_retries_no_failure(seller, customer):
    endpoint = await seller.sell(HELLO | USED, capability(**CHAT))
    # A listing cools down after three failures, so each API gets its own.
    for name in ("first", "second"):
        await seller.sell(failure(), name=name, id=f"acme.{name}")
    printed = await run_script("ai_sdk.mjs", customer, "buying")

    assert printed["first"] == ["Hello.", "stop", 12, 5]
    assert printed["second"] == {"text": "Hello.", "tokens": 17}
    assert printed["counted"] == {"word_count": 3}
    assert ["It broke" in message for message in printed["failures"]] == [True] * 6
    told = endpoint.calls[-1]["input"]["message"]
    assert told == "user: I am Ada.\n\nassistant: Hello.\n\nuser: Who am I?"
    assert len((await customer.read("/v1/tasks"))["items"]) == 9
    assert await spent(customer) == 0.30


async def test_the_ai_sdks_retry_joins_the_task_that_it_lost(seller, customer, sql):
    await seller.sell(desk := Desk())
    running = asyncio.create_task(run_script("ai_sdk.mjs", customer, "retrying"))
    await eventually(lambda: sql.fetchval("SELECT abandoned_at FROM tasks"), seconds=60)
    desk.is_open.set()

    assert await running == {"text": '{"word_count":1}', "tokens": 0, "tries": 2}
    assert await spent(customer) == 0.10


class StillClock(SetClock):
    def set(self, moment):
        self.moment = moment

    def now(self):
        return self.moment


async def test_an_unmarked_request_never_gets_anothers_answer_or_repeats_effects(deployment):
    market = await deployment.start(clock := StillClock(datetime.now(UTC)))
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    await seller.sell(Desk(is_open=True), capability("seat.book", **BOOKING))

    async def after(seconds, model):
        clock.moment += timedelta(seconds=seconds)
        body, headers = {"model": model, "input": "Hi"}, {"User-Agent": "ai-sdk/openai/3.0.0"}
        answer = await customer.post("/openai/v1/responses", body, headers=headers)
        return answer.json()["fields"]["word_count"] if answer.is_success else answer.status_code

    pauses = (0, 1, 2.1, 4, 2)
    assert [await after(each, "text.count_words") for each in pauses] == [1, 2, 3, 4, 5]
    assert [await after(each, "seat.book") for each in pauses] == [6, 7, 424, 424, 8]
    assert await spent(customer) == 0.80
