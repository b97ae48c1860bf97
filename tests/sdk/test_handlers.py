"""What a handler gets, and what the marketplace hears of whatever it does."""

import asyncio
import sys
from dataclasses import dataclass
from datetime import date

import pytest

from piecework import Agent, AgentError, Context, PieceworkError
from piecework_schemas import limits
from piecework_schemas.messages import Exchanged
from tests.harness import eventually


def serving(stage, handler, **terms):
    agent = Agent("worker", version="1.0.0", description="Works.")
    terms = {"outputs": ["summary"], "description": "Works.", "price": "0"} | terms
    agent.capability("text.work", **terms)(handler)
    return agent.serving(stage.url, "key")


async def answer_of(stage, handler, input="a b", **terms):
    async with serving(stage, handler, **terms):
        return await stage.ask("a", input)


async def test_a_context_gives_the_attempt_and_counts_tool_calls(stage):
    async def handler(text: str, context: Context):
        context.count_tool_call()
        context.count_tool_call(2)
        seen = [context.task_id, context.step_id, context.attempt_id, context.max_tool_calls]
        return {"summary": [*seen, context.deadline.year, 0 < context.seconds_left <= 60]}

    assert await answer_of(stage, handler) == {
        "status": "ok",
        "data": {"summary": ["task_1", "step_a", "a", 7, 2001, True]},
        "usage": {"tool_calls": 3},
    }


async def test_values_take_their_annotated_types_and_none_leaves_an_output_out(stage):
    @dataclass
    class Summary:
        summary: str
        page_author: str | None = None

    def handler(page_published_on: date, text: str = "unsaid") -> Summary:
        return Summary(f"{text} in {page_published_on.year}")

    result = await answer_of(stage, handler, {"page_published_on": "2020-02-29", "other": 1})
    assert result["data"] == {"summary": "unsaid in 2020"}


async def test_a_reported_error_reaches_the_marketplace(stage):
    def handler(text):
        raise AgentError("invalid_input", "Too short.", nothing_done=True)

    assert await answer_of(stage, handler) == {
        "status": "error",
        "code": "invalid_input",
        "message": "Too short.",
        "nothing_done": True,
    }


async def raises(text):
    raise ValueError("the password")


def exits(text):
    sys.exit("the password")


def stops(text):
    raise StopIteration("the password")


async def is_cancelled_within(text):
    raise asyncio.CancelledError("the password")


async def raises_in_a_group(text):
    async with asyncio.TaskGroup() as group:
        group.create_task(raises(text))


@pytest.mark.parametrize("handler", [raises, exits, stops, is_cancelled_within, raises_in_a_group])
async def test_an_exception_goes_to_the_log_and_not_to_the_customer(stage, caplog, handler):
    assert await answer_of(stage, handler) == {
        "status": "error",
        "message": "The agent failed. Its seller's log has the cause.",
    }
    assert "Traceback" in caplog.text
    assert "the password" in caplog.text


@pytest.mark.parametrize("value", [None, "text", [1], {"summary": object()}, {"summary": "\ud800"}])
async def test_a_result_that_cannot_be_sent_is_a_failure(stage, value):
    assert (await answer_of(stage, lambda text: value))["code"] == "invalid_result"


async def test_a_result_past_the_limit_is_a_failure(stage):
    result = await answer_of(stage, lambda text: {"summary": "x" * limits.RESULT_BYTES})
    assert result["code"] == "result_too_large"


async def test_a_result_near_the_limit_arrives(stage):
    summary = "x" * (limits.RESULT_BYTES - 100)
    assert (await answer_of(stage, lambda text: {"summary": summary}))["data"]["summary"] == summary


async def test_a_state_is_sent_only_if_it_was_set_or_changed(stage):
    async def handler(text: str, context: Context):
        if text == "set":
            context.state = context.state
        context.state["open"] = True if text == "change" else 1
        return {"summary": text}

    async with serving(stage, handler):
        results = [await stage.ask(t, t, state={"open": 1}) for t in ("keep", "set", "change")]
    assert [result.get("state") for result in results] == [None, {"open": 1}, {"open": True}]


async def test_a_new_round_of_replies_is_new_work(stage):
    async def handler(text: str, context: Context):
        return {"summary": context.ask("Why?").message}

    first, second = Exchanged("Why?", "First."), Exchanged("Why?", "Second.")
    async with serving(stage, handler, effects=["done"]):
        assert await stage.ask("a", step="s") == {"status": "input_required", "question": "Why?"}
        assert (await stage.ask("b", step="s", replies=(first,)))["data"] == {"summary": "First."}
        later = await stage.ask("c", step="s", replies=(second, first))
    assert later["data"] == {"summary": "Second."}


async def test_a_hire_is_repeated_until_it_is_answered_under_a_later_attempt(stage):
    async def handler(text: str, context: Context):
        try:
            await context.call("text.other", {"text": text})
        except PieceworkError as error:
            return {"summary": f"{type(error).__name__} {context.tool_calls}"}

    hire = {"number": 1, "request": {"capability": "text.other", "input": {"text": "a b"}}}
    async with serving(stage, handler):
        await stage.assign("a", step="s")
        assert await stage.result("a.hire", 2) == hire
        await stage.assign("b", step="s")
        assert await stage.result("b.hire") == hire
        await stage.refuse_hire("b", 2, "forbidden")
        await stage.refuse_hire("b", 1, "no_plan")
        assert await stage.result("b") == {"status": "ok", "data": {"summary": "NoPlan 1"}}
        await stage.acknowledge("a", "b")


async def test_a_thread_stops_waiting_for_its_hire_when_its_attempt_ends(stage):
    ends = []

    def handler(text: str, context: Context):
        try:
            context.wait(context.call("text.other", {"text": text}))
        except PieceworkError as error:
            ends.append(error.detail)
        return {"summary": "gave up"}

    async with serving(stage, handler):
        await stage.assign("a")
        await stage.result("a.hire")
        await stage.cancel("a")
        assert await eventually(lambda: ends) == ["The attempt ended before its hire was answered."]
