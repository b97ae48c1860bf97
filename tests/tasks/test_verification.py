"""No verified result, no fee; and nothing of an unverified result gets out."""

from aiohttp import web

from piecework_schemas import limits
from tests.harness import attempts, ok, problem

SECRET = "s3cr3t"


def nested(depth):
    return b"[" * depth + b"]" * depth


RUBBISH = {
    "no data": ({"status": "ok", "data": {}}, "rejected"),
    "a null": (ok(word_count=3, summary=None), "rejected"),
    "blank text": (ok(word_count=3, summary=" \n"), "rejected"),
    "a missing field": (ok(summary=SECRET), "rejected"),
    "the wrong type": (ok(summary=SECRET, word_count=SECRET), "rejected"),
    "a boolean for a number": (ok(summary=SECRET, word_count=True), "rejected"),
    "a fraction for a count": (ok(summary=SECRET, word_count=1.5), "rejected"),
    "out of range": (ok(summary=SECRET, word_count=-7331), "rejected"),
    "keys of its own": (ok(summary={SECRET: SECRET}, word_count=3), "rejected"),
    "a broken promise": (ok(summary=SECRET * 20, word_count=3), "rejected"),
    "data that is a list": ({"status": "ok", "data": [SECRET]}, "error"),
    "an unknown status": ({"status": SECRET}, "error"),
    "negative usage": (ok(tool_calls=-1, summary=SECRET, word_count=3), "error"),
    "no JSON": (f"<html>{SECRET}</html>".encode(), "error"),
    "nothing": (b"", "error"),
    "no UTF-8": (b'{"status":"ok","data":{"summary":"\xff"}}', "error"),
    "half a character": (b'{"status":"ok","data":{"summary":"\\ud800","word_count":1}}', "error"),
    "not a number": (b'{"status":"ok","data":{"summary":"a","word_count":NaN}}', "error"),
    "deep": (b'{"status":"ok","data":{"word_count":1,"summary":%b}}' % nested(99), "rejected"),
    "abysmal": (b'{"status":"ok","data":{"word_count":1,"summary":%b}}' % nested(99_999), "error"),
    "too large": (ok(word_count=3, summary="x" * limits.RESULT_BYTES), "error"),
    "a NUL in its error": ({"status": "error", "code": "a\0b", "message": "\0\x1b[2J"}, "error"),
    "an HTTP error": (
        lambda _: web.json_response(ok(summary=SECRET, word_count=3), status=404),
        "error",
    ),
}


async def test_rubbish_is_never_paid_for_or_shown(market, seller, customer):
    for number, (kind, (answer, outcome)) in enumerate(RUBBISH.items()):
        await seller.sell(
            answer,
            name=f"agent-{number}",
            outputs=["word_count", "summary"],
            checks={"summary": {"max_length": 100}},
        )
        task = await customer.task(agent=f"acme/agent-{number}")

        assert (task["status"], task["output"]) == ("failed", {}), kind
        assert attempts(task) == [(f"acme/agent-{number}", outcome)], kind
        paths = ("tasks/{}", "tasks/{}/events", "tasks/{}/routing", "traces/{}")
        for path in paths:
            seen = (await customer.get("/v1/" + path.format(task["id"]))).text
            assert task["id"] in seen or "text-count_words" in seen, (kind, path)
            assert SECRET not in seen, (kind, path)
            assert "-7331" not in seen, (kind, path)
        assert (await seller.get(f"/v1/traces/{task['id']}")).status_code == 200, kind
    assert (await customer.balance())["available"] == "1.000000"
    assert (await market.audit())["platform"] == "0.000000"


async def test_a_rejection_names_the_field_and_its_seller_sees_it_whole(
    market, seller, rival, customer
):
    await seller.sell(ok(word_count=-7331))
    task = await customer.task()

    assert task["error"]["code"] == "verification_failed"
    assert "word_count" in task["error"]["detail"]
    for party in (seller, market.operator):
        [attempt] = (await party.read(f"/v1/traces/{task['trace_id']}"))["attempts"]
        assert attempt["input"] == {"text": "one two three"}
        assert attempt["output"]["data"] == {"word_count": -7331}
        assert "minimum" in attempt["diagnosis"]
    assert [each["outcome"] for each in (await seller.read("/v1/attempts"))["items"]] == [
        "rejected"
    ]
    assert (await rival.read("/v1/attempts"))["items"] == []
    assert problem(await rival.get(f"/v1/traces/{task['trace_id']}")) == (404, "not_found")


async def test_zero_is_a_result_and_an_empty_optional_field_is_left_out(seller, customer):
    await seller.sell(ok(word_count=0, summary=""), optional_outputs=["summary"])
    assert (await customer.task())["output"] == {"word_count": 0}


async def test_a_customers_check_only_flags_unless_the_listing_accepts_it(seller, rival, customer):
    await seller.sell(ok(word_count=3))
    await rival.sell(ok(word_count=3), accepts_checks=True)
    checks = {"word_count": {"min": 10}}

    flagged = await customer.task(agent="acme/agent", checks=checks)
    voided = await customer.task(agent="rival/agent", checks=checks)
    passed = await customer.task(agent="rival/agent", checks={"word_count": {"min": 3, "max": 3}})

    assert (flagged["output"], flagged["charge"]["total"]) == ({"word_count": 3}, "0.100000")
    assert "at least 10" in flagged["steps"][0]["flags"][0]
    assert (voided["output"], voided["charge"]["total"]) == ({}, "0.000000")
    assert voided["error"]["code"] == "check_failed"
    assert (passed["status"], passed["steps"][0]["flags"]) == ("completed", [])


async def test_checks_of_lengths_and_words(seller, customer):
    await seller.sell(
        ok(summary="The Tide Mill"), outputs=["summary"], accepts_checks=True, price="0"
    )
    for check, status in [
        ({"contains": ["tide", "MILL"], "excludes": ["wind"], "max_length": 13}, "completed"),
        ({"contains": ["tide", "wind"]}, "failed"),
        ({"excludes": ["mill"]}, "failed"),
        ({"min_length": 14}, "failed"),
        ({"min": 1}, "failed"),
    ]:
        assert (await customer.task(checks={"summary": check}))["status"] == status, check
    refused = await customer.order(checks={"word_count": {"min": 1}})
    assert problem(refused) == (422, "invalid_input")
