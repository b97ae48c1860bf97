"""Both clients against a transport that breaks, refuses or answers strangely."""

import socket

import httpx
import pytest

from piecework import (
    AsyncClient,
    Client,
    InsufficientFunds,
    InvalidRequest,
    Money,
    NoAgentAvailable,
    NotFound,
    PieceworkError,
    TaskRequest,
    TooLarge,
    Unauthenticated,
    Unreachable,
)
from piecework.sdk.client import transport
from piecework_schemas import limits, wire
from piecework_schemas.manifests import Manifest
from tests.harness import manifest
from tests.sdk.scripts import URL, Script, problem, task


@pytest.fixture(params=["blocking", "async"])
def call(request):
    async def call(script, input=None, **options):
        if request.param == "async":
            async with AsyncClient(URL, "key", transport=script) as client:
                return await client.call("text.work", input or {}, **options)
        with Client(URL, "key", transport=script) as client:
            return client.call("text.work", input or {}, **options)

    return call


async def test_a_broken_connection_is_retried_under_the_same_key(call):
    script = Script(httpx.ReadError("reset"), httpx.Response(502), task("completed"))
    assert (await call(script)).status == "completed"
    assert len({request.headers["Idempotency-Key"] for request in script.requests}) == 1


@pytest.mark.parametrize("status", ["failed", "input_required"])
async def test_a_long_task_is_polled_until_it_rests(call, status):
    script = Script(task("pending"), httpx.ConnectError("refused"), task("executing"), task(status))
    assert (await call(script)).status == status
    assert [request.method for request in script.requests] == ["POST", "GET", "GET", "GET"]
    assert all(request.headers["Prefer"] == "wait=30" for request in script.requests)


async def test_a_refusal_raises_its_class_at_once(call):
    with pytest.raises(InsufficientFunds, match="Because"):
        await call(Script(problem(402, "insufficient_funds")))
    with pytest.raises(NoAgentAvailable) as raised:
        await call(Script(problem(503, "no_agent_available", **{"Retry-After": "3"})))
    assert raised.value.retry_after_seconds == 3


@pytest.mark.parametrize("status", [200, 301, 404])
async def test_something_that_is_no_marketplace_is_named_as_such(call, status):
    with pytest.raises(PieceworkError, match=f"HTTP {status}, and not as a marketplace"):
        await call(Script(httpx.Response(status, text="<html>")))


@pytest.mark.parametrize(
    ("input", "options", "error"),
    [
        ({"text": object()}, {}, InvalidRequest),
        ({"text": "x" * limits.TASK_BYTES}, {}, TooLarge),
        ({}, {"max_price": float("nan")}, InvalidRequest),
        ({}, {"max_price": Money.parse("0.05") * 2}, InvalidRequest),
        ({}, {"max_prise": "1"}, InvalidRequest),
        ({}, {"idempotency_key": "a\r\nb"}, InvalidRequest),
    ],
)
async def test_a_bad_call_is_refused_before_anything_is_sent(call, input, options, error):
    with pytest.raises(error):
        await call(Script(), input, **options)


def test_retries_end_and_the_error_gives_the_key_to_resume_with(caplog):
    request = transport.Request("POST", "/v1/tasks", idempotency_key="order-17")
    broken = httpx.ReadError("reset", request=httpx.Request("POST", URL))
    exchange = transport.send(request)
    next(exchange)
    with pytest.raises(Unreachable, match="idempotency key order-17"):
        [exchange.send(broken) for _ in range(100)]
    assert caplog.text.count("Still trying") == 1


def test_what_is_unsafe_to_repeat_is_not_repeated():
    client = Client(URL, "key", transport=Script(httpx.ReadError("reset")))
    with pytest.raises(Unreachable, match="may have arrived"):
        client.create_key("spare")


def test_a_cancellation_is_repeated():
    script = Script(httpx.ReadError("reset"), task("cancelled"))
    assert Client(URL, "key", transport=script).cancel("task_1").status == "cancelled"


def test_any_request_is_repeated_after_a_429_and_no_sooner_than_told():
    exchange = transport.send(request := transport.Request("POST", "/v1/quotes"))
    next(exchange)
    assert 2 <= exchange.send(problem(429, "rate_limited", **{"Retry-After": "2"})) <= 3
    assert next(exchange) is request


def test_an_agent_that_starts_during_an_outage_publishes_again():
    script = Script(httpx.ReadError("reset"), problem(401, "unauthenticated"))
    with pytest.raises(Unauthenticated):
        Client(URL, "key", transport=script).publish(wire.convert(manifest(), Manifest))


def test_an_absent_marketplace_gets_a_clear_error():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        with Client(url, "key") as client, pytest.raises(Unreachable, match=f"{url}.*piecework up"):
            client.balance()


def test_lists_follow_their_cursors():
    field = {"name": "text", "description": "Text.", "schema": {}}
    pages = [httpx.Response(200, json={"items": [field], "next": each}) for each in ("c1", None)]
    script = Script(*pages)
    assert len(list(Client(URL, transport=script).fields())) == 2
    assert script.requests[1].url.params["cursor"] == "c1"


def test_the_environment_gives_the_defaults(monkeypatch):
    monkeypatch.setenv("PIECEWORK_URL", f"{URL}/market/")
    monkeypatch.setenv("PIECEWORK_API_KEY", "secret\n")
    script = Script(task("completed"))
    Client(transport=script).task("a?b")
    assert script.requests[0].url == f"{URL}/market/v1/tasks/a%3Fb"
    assert script.requests[0].headers["Authorization"] == "Bearer secret"


def test_a_bad_address_key_or_name_is_explained():
    with pytest.raises(InvalidRequest, match="not an HTTP address"):
        Client("localhost:8400")
    with pytest.raises(Unauthenticated, match="control character"):
        Client(URL, "a\nb")
    with pytest.raises(NotFound):
        Client(URL, "key", transport=Script()).revoke_key("..")


@pytest.mark.parametrize("path", ["http://127.0.0.1:2/v1/balance", "balance", "/v1/tasks?limit=1"])
def test_a_general_request_takes_only_a_path_of_the_api(path):
    with pytest.raises(InvalidRequest, match="not a path"):
        Client(URL, "key", transport=Script()).request("GET", path)


def test_a_sum_of_amounts_is_never_taken_for_whole_units():
    fees = Money.parse("0.10") + Money.parse("0.05")
    with pytest.raises(InvalidRequest, match="plain number 150000"):
        Client(URL, "key", transport=Script()).credit("acme", fees, "Refund")
    with pytest.raises(ValueError, match="plain number 150000"):
        TaskRequest(capability="text.work", max_price=fees)
    assert TaskRequest(capability="text.work", max_price="0.15").max_price == Money(fees)
