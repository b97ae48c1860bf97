"""What a handler gets, and what the marketplace hears of whatever it does."""

import asyncio
import sys
from dataclasses import dataclass
from datetime import date

import pytest

from piecework import Agent, AgentError, Context
from piecework_schemas import limits


async def answer_of(stage, handler, input="a b", **terms):
    agent = Agent("worker", version="1.0.0", description="Works.")
    terms = {"outputs": ["summary"], "description": "Works.", "price": "0"} | terms
    agent.capability("text.work", **terms)(handler)
    async with agent.serving(stage.url, "key"):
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


@pytest.mark.parametrize("handler", [raises, exits, stops, is_cancelled_within])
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
