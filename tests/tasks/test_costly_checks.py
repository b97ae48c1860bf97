"""The work of checking is bounded, and what is costly is not done on the event loop."""

import asyncio
import os
import signal
from random import Random

import pytest

from piecework.server.admission import checker
from piecework_schemas import limits, validation
from piecework_schemas.validation import FieldSchema
from tests.harness import capability, eventually, manifest, ok, problem

#: Either field may check one of these, but two are past the limit.
LONG = "c" * 150_000
FIELDS = ["first_code", "second_code"]
WORDS = [f"{number}c" for number in range(30)]


@pytest.fixture
async def demanding(market, seller):
    for name in FIELDS:
        field = {"name": name, "description": "A code.", "schema": {"pattern": "a[ab]{990}|c"}}
        await seller.send("/v1/fields", field)
        await market.operator.send(f"/v1/fields/{name}/approve")


@pytest.mark.usefixtures("demanding")
async def test_values_share_one_allowance(seller, customer):
    both = dict.fromkeys(FIELDS, LONG)
    await seller.sell(ok(**both), id="code.make", inputs=FIELDS[:1], outputs=FIELDS)
    one = {FIELDS[0]: LONG}
    step = {"capability": "code.make", "input": one}
    shown = capability(id="code.count", inputs=FIELDS[:1], examples=[{"input": one}] * 2)

    for response in (
        await customer.order(capability="code.make", input=both),
        await customer.order(workflow=[step, step], input={}),
        await seller.post("/v1/agents", manifest(shown, name="shown")),
    ):
        assert problem(response)[0] == 422
        assert "all together" in response.json()["detail"]
    task = await customer.task(capability="code.make", input=one)
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
    assert "too large to be checked" in str(task["steps"])


async def test_a_condition_looks_for_few_words_in_a_long_value(seller, customer):
    await seller.sell(ok(word_count=1))

    async def step_with(words):
        when = {"field": "input.text", "excludes": words}
        workflow = [{"capability": "text.count_words", "when": when}]
        return (await customer.task(workflow=workflow, input={"text": LONG}))["steps"][0]

    assert (await step_with(["a"] * 5))["status"] == "completed"
    assert (await step_with(["a"] * 50))["error"]["code"] == "too_large"


@pytest.fixture
def workers(monkeypatch):
    """The processes that the server starts for checks."""
    started, start = [], checker._start

    async def noting():
        started.append(await start())
        return started[-1]

    monkeypatch.setattr(checker, "_start", noting)
    return started


@pytest.fixture
def checked_here(monkeypatch):
    """The values that the server's own process matches against a schema or searches for words."""
    values, accepts, search = [], FieldSchema.accepts, validation._texts

    def accepting(self, value):
        if "pattern" in self.schema:
            values.append(value)
        return accepts(self, value)

    monkeypatch.setattr(FieldSchema, "accepts", accepting)
    monkeypatch.setattr(validation, "_texts", lambda v, found: values.append(v) or search(v, found))
    return values


async def test_cheap_checks_need_no_worker(workers, seller, customer):
    await seller.sell(ok(text="Fine."), outputs=["text"], checks={"text": {"excludes": WORDS}})
    assert (await customer.task(input={"text": LONG}))["status"] == "completed"
    assert problem(await customer.order(input={"text": 7}))[0] == 422
    assert workers == []


@pytest.mark.usefixtures("demanding", "no_automatic_examples")
async def test_costly_checks_are_made_elsewhere_with_the_same_outcome(
    checked_here, seller, customer
):
    good, bad = {"first_code": LONG}, {"first_code": "d" * 20_000}
    terms = {"inputs": FIELDS[:1], "outputs": FIELDS[:1], "accepts_checks": True, "price": "0.01"}
    terms |= {"checks": {"first_code": {"excludes": WORDS}}, "examples": [{"input": good}]}
    agent = await seller.sell(ok(**good), id="code.make", **terms)
    step = {"capability": "code.make"}

    async def outcome(**request):
        (step,) = (await customer.task(**request))["steps"]
        return step["attempts"][0]["outcome"] if step["attempts"] else step["status"]

    assert await outcome(**step, input=good) == "verified"
    assert await outcome(workflow=[step | {"input": good}], input={}) == "verified"
    bound = step | {"bind": {"first_code": "input.text"}}
    assert await outcome(workflow=[bound], input={"text": bad["first_code"]}) == "failed"
    when = {"field": "input.first_code", "contains": WORDS}
    assert await outcome(workflow=[step | {"when": when}], input=good) == "skipped"
    assert await outcome(**step, input=good, checks={"first_code": {"contains": WORDS}}) == (
        "check_failed"
    )
    assert (await seller.send("/v1/agents/acme/agent/trial", {}))["passed"]
    for response, place in (
        (await customer.order(**step, input=bad), "input.first_code: "),
        (await customer.order(workflow=[step | {"input": bad}]), "code-make.input.first_code: "),
    ):
        assert response.json()["detail"].startswith(place)
    for result in (bad, {"first_code": LONG + WORDS[-1]}):
        agent.answer = ok(**result)
        assert await outcome(**step, input=good) == "rejected"
    assert checked_here == []


async def test_a_check_that_takes_too_long_is_stopped(
    monkeypatch, workers, market, seller, customer
):
    field = {"name": "gene", "description": "A gene.", "schema": {"pattern": "a[ab]{990}c"}}
    await seller.send("/v1/fields", field)
    await market.operator.send("/v1/fields/gene/approve")
    await seller.sell(ok(word_count=1), inputs=["gene"])
    monkeypatch.setattr(limits, "CHECK_SECONDS", 0.1)
    workers[0].kill()
    await workers[0].wait()

    refused = await customer.order(input={"gene": "".join(Random(1).choices("ab", k=190_000))})
    assert "too large to be checked" in refused.json()["detail"]
    assert workers[1].returncode == -signal.SIGPROF


async def test_one_account_cannot_take_every_worker(workers, market, seller, customer):
    await seller.sell(ok(text=LONG), outputs=["text"], price="0.01")
    flooder, checks = await market.account("bob", credit="1.00"), {"text": {"excludes": WORDS}}
    await flooder.task(checks=checks)
    os.kill(workers[0].pid, signal.SIGSTOP)
    try:
        flood = [
            await flooder.task(wait=0, checks=checks) for _ in range(2 * limits.CHECKS_AT_ONCE)
        ]
        await eventually(lambda: not market.inner.dictionary.checker._idle)
        assert (await customer.task(checks=checks))["status"] == "completed"
        assert "completed" not in {
            (await flooder.read(f"/v1/tasks/{t['id']}"))["status"] for t in flood
        }
    finally:
        os.kill(workers[0].pid, signal.SIGCONT)
    assert {t["status"] for t in await asyncio.gather(*map(flooder.wait_for, flood))} == {
        "completed"
    }
