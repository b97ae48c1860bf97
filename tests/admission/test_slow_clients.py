"""Clients that stall, or whose requests never end."""

import asyncio
import json
from contextlib import AsyncExitStack, closing, suppress

import httpx
import pytest

from piecework.server import main
from piecework_schemas import limits
from tests.harness.endpoints import ok
from tests.harness.waiting import eventually

LIVE = b"GET /livez HTTP/1.1\r\nHost: here\r\n\r\n"


@pytest.fixture
async def send():
    async def connect_and_send(market, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(market.url).port)
        stack.enter_context(closing(writer)).write(data)
        return reader, writer

    async with AsyncExitStack() as stack:
        yield connect_and_send


def order_head(party, size, more=""):
    head = f"POST /v1/tasks HTTP/1.1\r\nAuthorization: Bearer {party.key}\r\nPrefer: wait=30\r\n"
    return f"{head}{more}Content-Length: {size}\r\n\r\n".encode()


async def until_closed(reader):
    async with asyncio.timeout(30):
        with suppress(ConnectionError):
            return await reader.read()
    return b""


async def test_a_client_that_stalls_is_dropped_and_one_that_waits_is_not(
    market, seller, customer, send, monkeypatch
):
    go, body = asyncio.Event(), b'{"capability": "text.count_words", "input": {"text": "a"}}'

    async def when_told(_):
        await go.wait()
        return ok(word_count=1)

    await seller.sell(when_told, timeout_seconds=600)
    monkeypatch.setattr(limits, "STALLED_CLIENT_SECONDS", 0.3)
    patient, _ = await send(market, order_head(customer, len(body)) + body)
    stalls = (b"", LIVE[:24], LIVE + LIVE[:24], order_head(customer, 100) + b"{")
    stalled = [await send(market, data) for data in stalls]
    await stalled[2][0].readuntil(b"}")
    stalled[2][1].write(b"x")

    assert [await until_closed(reader) for reader, _ in stalled] == [b""] * 4
    go.set()
    assert b" 201 " in await patient.readline()


async def test_a_client_that_does_not_read_is_dropped(market, customer, send, monkeypatch):
    file = await customer.send("/v1/files", content=bytes(size := 24 * limits.MIB))
    monkeypatch.setattr(limits, "STALLED_CLIENT_SECONDS", 0.2)
    asked = f"GET /v1/files/{file['id']}/content HTTP/1.1\r\nAuthorization: Bearer {customer.key}"
    reader, writer = await send(market, f"{asked}\r\n\r\n".encode())

    def is_reset():
        writer.write(b"\r\n")
        return writer.is_closing()

    await eventually(is_reset)
    assert len(await until_closed(reader)) < size


async def test_a_head_or_a_pipeline_without_end_is_cut_off(market, send):
    head, _ = await send(market, LIVE[:-2] + b"X-Long: " + b"x" * limits.MIB)
    pipeline, _ = await send(market, LIVE * 2 * limits.PIPELINED_REQUESTS)
    modest, _ = await send(market, LIVE * 9 + LIVE[:-2] + b"Connection: close\r\n\r\n")

    assert b" 200 " not in await until_closed(head)
    assert (await until_closed(pipeline)).count(b" 200 ") < limits.PIPELINED_REQUESTS
    assert (await until_closed(modest)).count(b" 200 ") == 10


async def test_large_bodies_wait_for_their_accounts_share_of_memory(deployment, send, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES_AT_ONCE", 400 * limits.KIB)
    market, text = await deployment.start(), "x" * 200 * limits.KIB
    seller, slow, quiet = [await market.account(name, "9") for name in ("acme", "bob", "alice")]
    await seller.sell(ok(word_count=1))
    body = json.dumps({"capability": "text.count_words", "input": {"text": text}}).encode()
    reader, writer = await send(market, order_head(slow, len(body), "Expect: 100-continue\r\n"))
    await reader.readuntil(b"100 Continue\r\n\r\n")

    behind = asyncio.create_task(slow.task(input={"text": text}))
    assert (await quiet.task(input={"text": text[: 100 * limits.KIB]}))["status"] == "completed"
    assert (await slow.task())["status"] == "completed"
    assert not behind.done()
    writer.write(body)
    assert b" 201 " in await reader.readline()
    assert (await behind)["status"] == "completed"


async def test_strangers_share_one_part_of_that_memory(deployment, send, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES_AT_ONCE", 400 * limits.KIB)
    market = await deployment.start(trusted_proxies="127.0.0.0/8")
    seller, customer = await market.account("acme"), await market.account("alice", "9")
    await seller.sell(ok(word_count=1))
    head = f"POST /v1/stripe/events HTTP/1.1\r\nContent-Length: {100 * limits.KIB}\r\n"
    for number in range(4):
        await send(market, f"{head}X-Forwarded-For: 192.0.2.{number}\r\n\r\n".encode())
    await customer.task()

    large = await customer.task(input={"text": "x" * 100 * limits.KIB})

    assert large["status"] == "completed"


async def test_slow_uploads_do_not_keep_their_places_at_work(market, customer, send):
    head = f"POST /v1/files HTTP/1.1\r\nAuthorization: Bearer {customer.key}\r\n"
    head += "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n"
    uploads = [await send(market, head.encode()) for _ in range(12)]

    for reader, _ in uploads:
        await asyncio.wait_for(reader.readuntil(b"100 Continue\r\n\r\n"), 20)
    for reader, writer in uploads:
        writer.write(b"x")
        assert b" 201 " in await reader.readline()


async def test_a_request_that_outlasts_a_shutdown_is_dropped_and_gets_no_500(
    deployment, customer, send, monkeypatch
):
    monkeypatch.setattr(main, "_LAST_ANSWERS_SECONDS", 0.2)
    leaving = await deployment.start()
    reader, _ = await send(leaving, order_head(customer, 100, "Expect: 100-continue\r\n"))
    await reader.readuntil(b"100 Continue\r\n\r\n")

    await leaving.inner.drain()

    assert await until_closed(reader) == b""
