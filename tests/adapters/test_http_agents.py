import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from piecework_adapters.net.http_agents import ErrorStatus, call_agent
from piecework_adapters.net.outbound import AnswerTooLarge
from piecework_adapters.net.signing import new_secret, signed_headers
from piecework_schemas import limits, wire
from piecework_schemas.messages import Assignment, Failure, Result, Success

SECRET = new_secret()
OK = wire.encode(Success({"word_count": 1}))


async def call(outbound, url):
    now = datetime.now(UTC)
    assignment = Assignment(
        capability="text.count_words",
        input={"text": "café"},
        task_id="task_1",
        step_id="step_1",
        attempt_id="attempt_1",
        deadline=now + timedelta(seconds=30),
        timeout_seconds=30,
        max_tool_calls=10,
    )
    try:
        return wire.decode(await call_agent(outbound, url, SECRET, assignment, now), Result)
    except ErrorStatus as answer:
        return answer.failure


def answering(status, body):
    async def agent(_):
        return web.Response(status=status, body=body)

    return agent


def test_a_signature_verifies_only_with_its_own_secret_and_body():
    now = datetime.now(timezone(timedelta(hours=9)))
    headers = signed_headers(SECRET, "attempt_1", b'{"a": 1}', now)
    assert SECRET.startswith("whsec_")
    assert Webhook(SECRET).verify(b'{"a": 1}', headers) == {"a": 1}
    for secret, body in ((new_secret(), b'{"a": 1}'), (SECRET, b'{"a": 2}')):
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(body, headers)


async def test_the_agent_gets_a_signed_assignment(outbound, serve):
    async def agent(request):
        assignment = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        data = {"id": request.headers["webhook-id"], "type": request.content_type}
        return web.json_response({"status": "ok", "data": data | assignment["input"]})

    result = await call(outbound, await serve(agent))
    assert result.data == {"id": "attempt_1", "type": "application/json", "text": "café"}


@pytest.mark.parametrize("body", [OK, b"<h1>secret</h1>", b'{"message": "secret"}', b""])
@pytest.mark.parametrize(
    ("status", "retryable"), [(302, False), (404, False), (429, True), (503, True)]
)
async def test_another_status_is_a_failure_without_the_body(
    outbound, serve, status, retryable, body
):
    result = await call(outbound, await serve(answering(status, body)))
    assert result == Failure(f"http_{status}", f"The agent answered HTTP {status}.", retryable)


async def test_an_agents_own_failure_is_kept_whatever_the_status(outbound, serve):
    own = Failure("invalid_input", "Not a page.")
    assert await call(outbound, await serve(answering(422, wire.encode(own)))) == own


async def test_the_callers_time_out_and_the_result_limit_apply(outbound, serve):
    async def silent(_):
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(outbound, await serve(silent)), 0.05)
    with pytest.raises(AnswerTooLarge):
        await call(outbound, await serve(answering(200, bytes(limits.RESULT_BYTES + 1))))
