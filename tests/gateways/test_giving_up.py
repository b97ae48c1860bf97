"""Clients that time out, hang up, cancel or retry, with two server processes."""

import asyncio
from contextlib import suppress
from itertools import count

import httpx
import httpx2
import openai
import pytest
from mcp import MCPError

from piecework_schemas.manifests import DEFAULT_TIMEOUT_SECONDS
from tests.gateways.test_every_gateway import HEADERS, PATHS, bodies, rpc
from tests.harness import FAST_TIMERS, eventually, ok
from tests.harness.gateways import a2a_client, a2a_send, mcp_client, openai_client, spent

TEXT = {"text": "one two three"}
BOOKING = {"effects": ["seat_booked"]}


class Desk:
    """An agent that gives each call the next ticket, and holds its answers until it is opened."""

    def __init__(self, *, is_open=False):
        self.tickets, self.is_open = count(1), asyncio.Event()
        if is_open:
            self.is_open.set()

    async def __call__(self, _):
        ticket = next(self.tickets)
        await self.is_open.wait()
        return ok(word_count=ticket)


async def statuses(customer):
    return [task["status"] for task in reversed((await customer.read("/v1/tasks"))["items"])]


async def reaches(customer, *expected):
    async def is_so():
        return await statuses(customer) == list(expected)

    await eventually(is_so, seconds=20)


async def give_up(calling, endpoint):
    """Cancels a client's call once the agent is working on it."""
    waiting = asyncio.ensure_future(calling)
    await eventually(lambda: endpoint.calls, seconds=20)
    waiting.cancel()
    with suppress(asyncio.CancelledError, MCPError):
        await waiting


def book(client, **options):
    messages = [{"role": "user", "content": TEXT["text"]}]
    return client.chat.completions.create(model="text.count_words", messages=messages, **options)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("tool", ["text_count_words", "Piecework_run"])
async def test_an_mcp_call_that_is_given_up_is_cancelled(seller, customer, mode, tool):
    endpoint = await seller.sell(desk := Desk())
    arguments = {"capability": "text.count_words", "input": TEXT} if "run" in tool else TEXT

    async with mcp_client(customer, mode=mode) as client:
        await give_up(client.call_tool(tool, arguments), endpoint)
        await reaches(customer, "cancelled")
        desk.is_open.set()
        assert not (await client.call_tool(tool, arguments)).is_error

    assert await statuses(customer) == ["cancelled", "completed"]
    second, first = [
        (await customer.read(f"/v1/tasks/{task['id']}"))["steps"][0]
        for task in (await customer.read("/v1/tasks"))["items"]
    ]
    share = first["seconds"] / DEFAULT_TIMEOUT_SECONDS
    assert float(first["charge"]["total"]) == pytest.approx(0.10 * share, abs=1e-6)
    assert float(second["charge"]["total"]) == 0.10


async def test_a_cancellation_finds_its_own_call_on_another_server(deployment, seller, customer):
    endpoint, elsewhere = await seller.sell(desk := Desk()), customer.at(await deployment.start())
    hello = rpc(
        "initialize",
        protocolVersion="2025-06-18",
        capabilities={},
        clientInfo={"name": "test", "version": "1"},
    )
    sessions, calls = [], []
    for text in ("first", "second"):
        session = (await customer.post("/mcp", hello, headers=HEADERS)).headers["mcp-session-id"]
        sessions.append(HEADERS | {"Mcp-Session-Id": session})
        calls.append(
            asyncio.create_task(customer.post("/mcp", bodies(text)[0], headers=sessions[-1]))
        )
        await eventually(lambda: len(endpoint.calls) == len(calls))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}

    await (await customer.new_key()).post("/mcp", cancel, headers=sessions[1])
    assert (await elsewhere.post("/mcp", cancel, headers=sessions[0])).status_code == 202

    await reaches(customer, "cancelled", "executing")
    desk.is_open.set()
    assert ["word_count" in answer.text for answer in await asyncio.gather(*calls)] == [False, True]


async def test_hanging_up_cancels_in_a2a_and_openai(seller, customer):
    endpoint = await seller.sell(Desk())

    async with a2a_client(customer) as a2a, openai_client(customer) as client:
        for calling in (a2a_send(a2a, TEXT), book(client), book(client, stream=True)):
            await give_up(calling, endpoint)
            endpoint.calls.clear()

    await reaches(customer, *["cancelled"] * 3)
    assert 0 < await spent(customer) < 0.30


@pytest.mark.parametrize("which", range(3))
async def test_a_client_with_an_idempotency_key_can_come_back(deployment, seller, customer, which):
    endpoint, body = await seller.sell(desk := Desk()), bodies()[which]
    keyed = HEADERS | {"Idempotency-Key": "once"}
    await give_up(customer.post(PATHS[which], body, headers=keyed), endpoint)
    # Its cancellation would have come before that of a later request that is given up.
    endpoint.calls.clear()
    await give_up(customer.post(PATHS[1], bodies("other")[1], headers=HEADERS), endpoint)
    await reaches(customer, "executing", "cancelled")

    desk.is_open.set()
    assert "word_count" in (await customer.post(PATHS[which], body, headers=keyed)).text
    assert await statuses(customer) == ["completed", "cancelled"]


async def test_a_booking_that_was_given_up_goes_to_the_next_identical_call(seller, customer, sql):
    endpoint = await seller.sell(desk := Desk(), **BOOKING)

    async with mcp_client(customer) as client:
        await give_up(client.call_tool("text_count_words", TEXT), endpoint)
        await eventually(lambda: sql.fetchval("SELECT abandoned_at FROM tasks"))
        again = asyncio.create_task(client.call_tool("text_count_words", TEXT))
        await eventually(lambda: sql.fetchval("SELECT bool_and(abandoned_at IS NULL) FROM tasks"))
        desk.is_open.set()
        results = [await again, await client.call_tool("text_count_words", TEXT)]

    assert not await sql.fetchval("SELECT bool_or(cancel_requested) FROM tasks")
    assert [each.structured_content["word_count"] for each in results] == [1, 2]
    assert await spent(customer) == 0.20


async def test_an_a2a_message_that_is_sent_again_keeps_its_task(seller, customer):
    endpoint, body = await seller.sell(desk := Desk()), bodies()[1]
    first = asyncio.create_task(customer.post(PATHS[1], body))
    await eventually(lambda: endpoint.calls)
    second = asyncio.create_task(customer.post(PATHS[1], body))
    endpoint.calls.clear()
    later = asyncio.create_task(customer.post(PATHS[1], bodies("other")[1]))
    await eventually(lambda: endpoint.calls)

    await give_up(first, endpoint)
    await give_up(later, endpoint)
    await reaches(customer, "executing", "cancelled")

    desk.is_open.set()
    assert "word_count" in (await second).text


async def test_a_call_that_lost_its_server_is_not_paid_for_twice(deployment, sql):
    market, doomed = await deployment.start(**FAST_TIMERS), await deployment.spawn(**FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    endpoint, body = await seller.sell(desk := Desk()), bodies()[0]
    calling = asyncio.create_task(customer.at(doomed).post("/mcp", body, headers=HEADERS))
    await eventually(lambda: endpoint.calls, seconds=20)

    doomed.process.kill()
    with pytest.raises(httpx.TransportError):
        await calling
    await eventually(lambda: sql.fetchval("SELECT adoptions FROM tasks"), seconds=20)
    desk.is_open.set()

    assert "word_count" in (await customer.post("/mcp", body, headers=HEADERS)).text
    assert await spent(customer) == 0.10


class Unreliable(httpx2.AsyncHTTPTransport):
    """Does to each request what the next of `faults` says."""

    def __init__(self, *faults):
        super().__init__(verify=False)
        self.faults = list(faults)

    async def handle_async_request(self, request):
        send = super().handle_async_request
        return await self.faults.pop(0)(send, request) if self.faults else await send(request)


async def arrives(send, request):
    return await send(request)


async def never_arrives(send, request):
    raise httpx2.ConnectError("The network is down.")


async def loses_its_answer(send, request):
    await (await send(request)).aclose()
    raise httpx2.ReadError("The connection broke.")


async def test_a_retry_after_a_time_out_joins_its_task_on_another_server(
    deployment, seller, customer, sql
):
    endpoint, other = await seller.sell(desk := Desk()), await deployment.start()

    async def times_out(send, request):
        await give_up(send(request), endpoint)
        raise httpx2.ReadTimeout("It took too long.")

    async def goes_elsewhere(send, request):
        await eventually(lambda: sql.fetchval("SELECT abandoned_at FROM tasks"))
        request.url = httpx2.URL(other.url + request.url.path)
        sending = asyncio.create_task(send(request))
        await eventually(lambda: sql.fetchval("SELECT abandoned_at IS NULL FROM tasks"))
        desk.is_open.set()
        return await sending

    # A client that has tried several times is waited for longer.
    transport = Unreliable(never_arrives, never_arrives, times_out, goes_elsewhere)
    async with openai_client(customer, http={"transport": transport}, max_retries=3) as client:
        assert (await book(client)).output == {"word_count": 1}

    assert (await statuses(customer), await spent(customer)) == (["completed"], 0.10)


async def test_a_retry_never_gets_the_ticket_of_another_request(seller, customer):
    await seller.sell(Desk(is_open=True), **BOOKING)
    transport = Unreliable(arrives, never_arrives)

    async with openai_client(customer, http={"transport": transport}) as client:
        assert [(await book(client)).output["word_count"] for _ in range(2)] == [1, 2]
    async with openai_client(customer, http={"transport": Unreliable(never_arrives)}) as client:
        with pytest.raises(openai.ConflictError, match="Nothing more was run or charged"):
            await book(client)
        assert (await book(client)).output == {"word_count": 3}

    assert await spent(customer) == 0.30


async def test_a_retry_is_a_new_booking_though_another_came_between(seller, customer):
    await seller.sell(Desk(is_open=True), **BOOKING)
    transport = Unreliable(arrives, arrives, never_arrives)

    async with openai_client(customer, http={"transport": transport}) as client:
        answers = [await book(client, user=name) for name in ("ann", "bob", "ann")]

    assert [each.output["word_count"] for each in answers] == [1, 2, 3]


async def test_a_retry_whose_answer_was_lost_is_told_its_task_and_not_billed(seller, customer):
    await seller.sell(Desk(is_open=True), **BOOKING)

    async with openai_client(customer, http={"transport": Unreliable(loses_its_answer)}) as client:
        with pytest.raises(openai.ConflictError) as caught:
            await book(client)

    [task] = (await customer.read("/v1/tasks"))["items"]
    assert f"/v1/tasks/{task['id']}" in caught.value.message
    assert await spent(customer) == 0.10
