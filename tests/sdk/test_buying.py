"""What a customer's program does, against a real marketplace."""

import asyncio

import pytest

from piecework import AsyncClient, Client, Money, NoPlan, NotFound, TaskRequest
from tests.harness import ok

TEXT = {"text": "one two three"}
QUESTION = {"status": "input_required", "question": "Which?"}


class Threaded:
    """The blocking client, kept off the loop that the marketplace runs on."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *given, **named: asyncio.to_thread(method, *given, **named)

    async def events(self, task_id, **options):
        for event in await asyncio.to_thread(list, self._client.events(task_id, **options)):
            yield event


@pytest.fixture(params=["blocking", "async"])
async def client(request, customer):
    if request.param == "async":
        async with AsyncClient(customer.market.url, customer.key) as client:
            yield client
    else:
        with Client(customer.market.url, customer.key) as client:
            yield Threaded(client)


async def test_every_way_of_ordering_gives_a_task(seller, client):
    await seller.sell(ok(word_count=3), description="Counts words.")
    quote = await client.quote(TaskRequest(want=("word_count",), input=TEXT))
    tasks = [
        await client.accept(quote),
        await client.want("word_count", TEXT, prefer={"cost": 1}, idempotency_key="k"),
        await client.workflow([{"capability": "text.count_words", "input": TEXT}], {}),
        await client.goal("Count words", TEXT, max_price="0.10"),
    ]
    assert [task.output for task in tasks] == [{"word_count": 3}] * 4
    assert quote.ceiling == tasks[0].charge.total == Money.parse("0.10")
    again = await client.want(["word_count"], TEXT, prefer={"cost": 1}, idempotency_key="k")
    assert again == tasks[1]
    with pytest.raises(NoPlan):
        await client.want("summary", TEXT)


async def test_a_task_is_answered_and_then_looked_into(seller, client):
    await seller.sell(
        lambda call: ok(word_count=3) if "replies" in call else QUESTION, inputs=["document_file"]
    )
    file = await client.upload(b"\x00\xff", "scan.png")
    task = await client.call("text.count_words", {"document_file": file.id})
    assert [question.text for question in task.questions] == ["Which?"]

    task = await client.reply(task.id, "That one")

    assert task.status == "completed"
    events = [event async for event in client.events(task.id)]
    assert (events[0].status, events[-1].status) == ("pending", "completed")
    for seen in (2, len(events)):
        assert [event async for event in client.events(task.id, after=seen)] == events[seen:]
    trace = await client.trace(task.trace_id)
    assert [attempt.outcome for attempt in trace.attempts] == ["input_required", "verified"]
    assert (await client.routing(task.id))[0].considered[0].agent == "acme/agent"
    assert (await client.rate(task.id, 5)).agents == ["acme/agent"]
    assert (file.media_type, await client.download(file.id)) == ("image/png", b"\x00\xff")
    with pytest.raises(NotFound):
        await client.download("file_0")
