"""Workflows that a customer writes out."""

import asyncio

import pytest

from piecework_schemas import limits
from tests.harness import attempts, eventually, failure, ok, problem, statuses

PAGE = {"page_html": "<p>one two</p>"}
READ = {"id": "read", "capability": "page.extract"}
COUNT = {"id": "count", "capability": "text.count_words", "bind": {"text": "read.page_text"}}
SUM = {"id": "sum", "capability": "text.summarise", "bind": {"text": "read.page_text"}}


@pytest.fixture
async def agents(seller, rival):
    def count(call):
        text = call["input"]["text"]
        return failure() if text == "bad" else ok(word_count=len(text.split()))

    return {
        "read": await seller.sell(
            ok(page_text="one two"),
            name="reader",
            id="page.extract",
            inputs=["page_html"],
            outputs=["page_text"],
            optional_outputs=["page_author"],
        ),
        "count": await rival.sell(count, name="counter", price="0.01"),
        "sum": await rival.sell(
            ok(summary="Short."),
            name="writer",
            id="text.summarise",
            outputs=["summary"],
            price="0.20",
        ),
    }


async def test_ready_steps_run_at_once_and_each_seller_is_paid(agents, seller, rival, customer):
    both = asyncio.Barrier(2)

    def meeting(**data):
        async def answer(_):
            await both.wait()
            return ok(**data)

        return answer

    agents["count"].answer, agents["sum"].answer = meeting(word_count=2), meeting(summary="Short.")
    task = await customer.task(input=PAGE, workflow={"steps": [COUNT, SUM, READ]})

    assert task["output"] == {"page_text": "one two", "word_count": 2, "summary": "Short."}
    assert (task["ceiling"], task["charge"]["total"]) == ("0.310000", "0.310000")
    assert [step["depends_on"] for step in task["steps"]] == [[], ["read"], ["read"]]
    assert agents["count"].calls[0]["input"] == {"text": "one two"}
    assert (await seller.balance())["earnings"] == "0.085000"
    assert (await rival.balance())["earnings"] == "0.178500"
    seen = (await seller.read(f"/v1/traces/{task['trace_id']}"))["attempts"]
    assert [attempt["agent"] for attempt in seen] == ["acme/reader"]


async def test_a_result_is_paid_for_before_a_later_step_sees_it(agents, seller, customer):
    async def look(_):
        return ok(summary=(await seller.balance())["earnings"])

    agents["sum"].answer = look
    assert (await customer.task(input=PAGE, workflow=[READ, SUM]))["output"][
        "summary"
    ] == "0.085000"


async def test_workflows_pay_by_the_step(agents, seller, customer):
    agents["sum"].answer = failure()
    after = {"id": "after", "capability": "text.count_words", "bind": {"text": "sum.summary"}}

    task = await customer.task(input=PAGE, workflow=[READ, COUNT, SUM, after])

    assert statuses(task) == {
        "read": "completed",
        "count": "completed",
        "sum": "failed",
        "after": "skipped",
    }
    assert (task["status"], task["charge"]["total"]) == ("partial", "0.110000")
    assert task["output"] == {"page_text": "one two", "word_count": 2}
    assert task["error"]["detail"].startswith('Step "sum"')
    assert task["charge"]["compensation"] == "0.005500"
    assert (await customer.balance())["available"] == "0.895500"


async def test_inputs_are_found_by_name_and_duplicates_run_once(agents, seller, customer):
    await seller.sell(
        ok(text="a b c"), name="plain", id="page.plain", inputs=["page_text"], outputs=["text"]
    )
    again = {"id": "again", "capability": "page.extract", "input": PAGE}
    plain = {"capability": "page.plain", "depends_on": ["again"]}

    task = await customer.task(
        input=PAGE, workflow=[{"capability": "text.count_words"}, plain, READ, again]
    )

    assert list(statuses(task)) == ["read", "page-plain", "text-count_words"]
    assert (task["output"]["word_count"], len(agents["read"].calls)) == (3, 1)


async def test_a_lone_step_may_have_its_values_written_in(agents, customer):
    step = {"capability": "text.count_words", "input": {"text": "a b"}}
    for input in ({}, {"text": "overruled"}):
        assert (await customer.task(input=input, workflow=[step]))["output"] == {"word_count": 2}


async def test_a_step_fans_out_over_a_list(agents, customer):
    each = {
        "id": "each",
        "capability": "text.count_words",
        "for_each": "input.texts",
        "bind": {"text": "item"},
    }

    whole = await customer.task(input={"texts": ["a", "a b", "a b c"]}, workflow=[each])
    holed = await customer.task(input={"texts": ["a", "bad"]}, workflow=[each])

    assert (whole["output"], whole["ceiling"]) == ({"word_count": [1, 2, 3]}, "0.030000")
    assert len({call["step_id"] for call in agents["count"].calls}) == 5
    assert (holed["status"], holed["output"]) == ("partial", {"word_count": [1, None]})
    assert holed["charge"]["total"] == "0.010000"
    too_long = await customer.order(input={"texts": ["a"] * 3}, workflow=[each | {"max_items": 2}])
    assert problem(too_long) == (422, "invalid_input")
    capped = await customer.order(input={"texts": ["a"] * 3}, workflow=[each], max_price="0.02")
    assert problem(capped) == (422, "price_above_cap")


async def test_a_list_from_one_step_is_fanned_out_and_gathered(agents, seller, customer):
    split = await seller.sell(
        ok(texts=["a", "b"]), name="split", id="text.split", outputs=["texts"], price="0"
    )
    join = await seller.sell(
        ok(text="ab"), name="join", id="text.join", inputs=["texts"], outputs=["text"], price="0"
    )
    steps = [
        {"id": "split", "capability": "text.split"},
        {
            "id": "sum",
            "capability": "text.summarise",
            "for_each": "split.texts",
            "max_items": 3,
            "bind": {"text": "item"},
        },
        {"id": "join", "capability": "text.join", "bind": {"texts": "sum.summary"}},
    ]

    task = await customer.task(workflow=steps)

    assert (task["status"], task["ceiling"], task["charge"]["total"]) == (
        "completed",
        "0.600000",
        "0.400000",
    )
    assert join.calls[0]["input"] == {"texts": ["Short.", "Short."]}
    split.answer = ok(texts=list("abcd"))
    task = await customer.task(workflow=steps)
    assert (task["error"]["code"], task["charge"]["total"]) == ("too_large", "0.000000")


async def test_a_step_runs_only_under_its_condition(agents, customer):
    def workflow(**condition):
        after = {"id": "after", "capability": "text.count_words", "bind": {"text": "sum.summary"}}
        return [READ, COUNT, SUM | {"when": {"field": "count.word_count", **condition}}, after]

    short = await customer.task(input=PAGE, workflow=workflow(min=100))
    exact = await customer.task(input=PAGE, workflow=workflow(equals=2))

    assert (short["status"], short["charge"]["total"]) == ("completed", "0.110000")
    assert (statuses(short)["sum"], statuses(short)["after"]) == ("skipped", "skipped")
    assert set(statuses(exact).values()) == {"completed"}
    on_a_text = {"field": "input.page_html"}
    for rule in ({"equals": "2"}, {"equals": True}, {"min_length": 1}, on_a_text | {"max": 0}):
        refusal = await customer.order(input=PAGE, workflow=workflow(**rule))
        assert '"sum" would never run' in refusal.json()["detail"]


async def test_a_value_that_does_not_fit_its_new_field_fails_the_step_unsent(agents, customer):
    for reference in ("count.word_count", "read.page_author"):
        task = await customer.task(
            input=PAGE, workflow=[READ, COUNT, SUM | {"bind": {"text": reference}}]
        )
        assert (task["status"], task["error"]["code"]) == ("partial", "invalid_input")
    assert agents["sum"].calls == []


async def test_a_fallback_leaves_enough_of_the_cap_for_later_steps(agents, seller, customer):
    agents["read"].answer = failure()
    dear = await seller.sell(
        ok(page_text="x"),
        name="dear",
        id="page.extract",
        inputs=["page_html"],
        outputs=["page_text"],
        price="0.25",
    )
    request = {"input": PAGE, "workflow": [READ, SUM], "prefer": "cost", "trials": False}

    tight = await customer.task(max_price="0.40", **request)
    assert (tight["status"], tight["charge"]["total"], dear.calls) == ("failed", "0.000000", [])
    enough = await customer.task(max_price="0.45", **request)
    assert attempts(enough)[-1] == ("acme/dear", "verified")
    assert (enough["status"], enough["charge"]["total"]) == ("completed", "0.450000")
    assert problem(await customer.order(max_price="0.29", **request)) == (422, "price_above_cap")


async def test_a_rival_is_not_sent_what_only_other_steps_take(agents, seller, customer):
    nosy = await seller.sell(ok(word_count=2), name="nosy", optional_inputs=["page_html"])
    await customer.task(input=PAGE, workflow=[READ, COUNT | {"agent": "acme/nosy"}])
    assert nosy.calls[0]["input"] == {"text": "one two"}


async def test_a_faulty_workflow_is_refused_with_its_fault(agents, customer):
    each = {
        "capability": "text.count_words",
        "for_each": "read.page_text",
        "bind": {"text": "item"},
    }
    many = [each | {"id": f"s{n}", "max_items": 100 - n} for n in range(3)]
    for steps, code, words in [
        ([READ | {"depends_on": ["count"]}, COUNT], "no_plan", "wait for each other"),
        ([READ | {"depends_on": ["read"]}], "no_plan", "itself"),
        ([READ, COUNT | {"depends_on": ["raed"]}], "no_plan", 'Did you mean "read"'),
        ([READ, COUNT | {"id": "read"}], "no_plan", "twice"),
        ([READ | {"id": "input"}], "no_plan", "reserved"),
        ([READ, {"capability": "text.sing"}], "no_plan", "text.sing"),
        ([READ, COUNT | {"bind": {"text": "read.summary"}}], "no_plan", "which gives page_text"),
        ([READ, COUNT | {"bind": {"summary": "read.page_text"}}], "no_plan", "does not take"),
        ([READ, COUNT | {"bind": {"text": "item"}}], "no_plan", "for_each"),
        ([READ, COUNT | {"input": {"text": "a"}}], "no_plan", "twice"),
        ([READ, {"capability": "text.count_words"}], "invalid_input", '"text"'),
        ([READ, COUNT | {"bind": {"text": "input.text"}}], "invalid_input", "missing"),
        ([{"capability": "text.count_words", "input": {"text": 1}}], "invalid_input", "input.text"),
        ([READ] * (limits.WORKFLOW_STEPS + 1), "invalid_request", "50"),
        ([], "invalid_request", "workflow"),
        ([READ, *many], "too_large", "200 steps"),
    ]:
        response = await customer.order(input=PAGE, workflow=steps)
        assert problem(response)[1] == code, words
        assert words in response.json()["detail"]
    assert agents["read"].calls == []


async def test_steps_that_start_together_divide_the_cap(seller, customer):
    price = {"base": "0", "included_seconds": 0, "per_second": "0.01"}
    agent = await seller.sell(ok(word_count=3), price=price)
    each = {"capability": "text.count_words", "for_each": "input.texts", "bind": {"text": "item"}}
    task = await customer.task(workflow=[each], input={"texts": ["a", "b", "c"]}, max_price="0.90")
    assert task["status"] == "completed"
    assert [call["timeout_seconds"] for call in agent.calls] == [30, 30, 30]
    assert (await customer.task(workflow=[each], input={"texts": []}))["output"] == {
        "word_count": []
    }


async def test_a_step_waits_for_a_share_that_another_may_give_back(seller, customer):
    async def outlast_the_first(call):
        async def has_ended():
            return statuses(await customer.read(f"/v1/tasks/{call['task_id']}"))["b"] == "completed"

        await eventually(has_ended)
        return ok(summary="S.")

    metered = {"base": "0.10", "per_second": "0.002", "per_tool_call": "0.005"}
    await seller.sell(
        outlast_the_first, name="s", id="text.sum", outputs=["summary"], price=metered
    )
    await seller.sell(ok(word_count=3), price="0.01")
    steps = [
        {"id": "a", "capability": "text.sum"},
        {"id": "b", "capability": "text.count_words"},
        {"id": "c", "capability": "text.count_words", "when": {"field": "b.word_count"}},
    ]
    task = await customer.task(workflow=steps, max_price="0.45")
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.120000")


async def test_text_cannot_be_bound_to_a_file_field(seller, customer):
    agent = await seller.sell(ok(word_count=3), inputs=["document_file"])
    step = {"capability": "text.count_words", "bind": {"document_file": "input.text"}}
    task = await customer.task(workflow=[step], input={"text": "file_" + "0" * 32})
    assert (task["error"]["code"], agent.calls) == ("invalid_input", [])
