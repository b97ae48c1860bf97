"""The work of checking is bounded for a whole request, however it is spread over its values."""

import pytest

from tests.harness import capability, manifest, ok, problem

#: Either field may check one of these, but two are past the limit.
LONG = "c" * 150_000
FIELDS = ["first_code", "second_code"]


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
