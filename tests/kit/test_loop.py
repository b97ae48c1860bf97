"""The loop and the model, on a scripted endpoint."""

import asyncio
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Literal

import pytest

from piecework import AgentError, Context, InvalidManifest, InvalidRequest
from piecework.kit import Loop, Model, ModelError, Result, skill
from piecework_schemas.requests import Reply
from tests.harness.kit import chatting, rehearsing, say, tool_names, tool_results, within_a_task
from tests.harness.models import MODEL_KEY, calls, completion, error, in_turn, says, scripted_model

METERED = {"base": "0.01", "meters": {"tokens": {"price": "0.001", "per": 100, "cap": 1000}}}


@pytest.fixture
async def model(monkeypatch):
    async with scripted_model() as model:
        model.configure(monkeypatch)
        yield model


@skill(use_when="A price is wanted.", not_for="Stock.")
async def price(item: str, context: Context, minutes_old: int = 0):
    """Gives an item's price."""
    return Result(data={"price": 1299.5}, as_of=context.now - timedelta(minutes=minutes_old))


@skill(asks={"order": "What is your order number?"})
async def track(order: str):
    """Tracks an order."""
    return {"order": order, "status": "shipped"}


@skill(verify=lambda arguments, *_: arguments["works"])
async def book(works: bool):
    """Books a table."""


def shop(skills=(price, track, book), routes=None, **terms):
    return rehearsing(chatting(Loop("You keep a shop.", skills, routes=routes).run, **terms))


async def test_it_calls_skills_answers_and_bills_the_calls_and_tokens(model):
    model.answer = in_turn(
        calls(("price", {"item": "desk"}), ("price", {"item": "lamp"}), tokens=150),
        says("1. The desk is $1,299.50.\n2. So is the lamp.", tokens=160),
    )
    step = await say(shop(price=METERED))
    assert step.output["reply"].startswith("1. The desk")
    assert (step.usage.tool_calls, step.usage.meters) == (2, {"tokens": 310})
    assert str(step.charge.total) == "0.013100"
    first, second = model.chats
    assert tool_names(first) == ["price", "track", "book", "ask_customer"]
    assert (
        "Use when: A price is wanted.\nNot for: Stock."
        in first["tools"][0]["function"]["description"]
    )
    assert list(tool_results(second)[0]) == ["status", "data", "as_of"]
    assert model.headers[0]["Authorization"] == f"Bearer {MODEL_KEY}"


async def test_a_model_that_refuses_tools_gets_structured_output_from_then_on(model):
    moves = in_turn(
        {"tool": "price", "arguments": '{"item": "desk"}', "text": ""},
        "Not JSON.",
        '```json\n{"tool": "answer", "arguments": "", "text": "It is 1299.5."}\n```',
    )
    model.answer = lambda body: error(400, "No tools.") if "tools" in body else moves(body)
    assert (await say(shop())).output == {"reply": "It is 1299.5."}
    assert ["tools" in body for body in model.chats] == [True, False, False, False]
    roles = [message["role"] for message in model.chats[-1]["messages"]]
    assert roles[:4] == ["system", "user", "assistant", "user"]
    assert "tool" not in roles


@pytest.mark.parametrize(
    ("move", "requests", "words"),
    [
        (lambda n: calls(("price", {"item": f"item {n}"})), 15, "after 15 steps"),
        (lambda n: calls(("price", {"item": "desk"})), 4, "more than 3 times"),
        (lambda n: calls((f"no such {n}", {})), 3, "no progress"),
        (lambda n: calls(("price", "{" * (n + 1))), 3, "no progress"),
        (lambda n: completion("It costs", "length"), 3, "no progress"),
        (lambda n: completion("It costs", "model_length"), 3, "no progress"),
        (lambda n: completion("It costs", "error"), 3, "no progress"),
        (lambda n: "It costs 5.", 3, "no progress"),
        (lambda n: "It costs \N{DEVANAGARI DIGIT FIVE}.", 3, "no progress"),
        (lambda n: calls(("book", {"works": False})), 1, "could not be confirmed"),
    ],
)
async def test_it_hands_over_free_of_charge_when_it_gets_nowhere(model, move, requests, words):
    turns = count()
    model.answer = lambda _: move(next(turns))
    step = await say(shop(max_tool_calls=50))
    assert (step.outcome, step.charge.total, len(model.chats)) == ("needs_human", 0, requests)
    assert words in step.detail


async def test_a_figure_needs_a_fresh_result_or_the_customers_word(model):
    model.answer = in_turn(
        calls(("price", {"item": "desk", "minutes_old": 11})),
        "Your 4 desks are 1299.5 each.",
        calls(("price", {"item": "desk", "minutes_old": 9})),
        "That makes 5198.",
        "Your 4 desks are 1299.5 each.",
    )
    assert (await say(shop(), "4 desks?")).output == {"reply": "Your 4 desks are 1299.5 each."}
    assert ["stale" in each for each in tool_results(model.chats[-1])] == [True, False]
    assert "has: 1299.5." in model.chats[2]["messages"][-1]["content"]
    assert "has: 5198." in model.chats[4]["messages"][-1]["content"]


async def test_an_earlier_turns_result_goes_stale_too(model):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    rehearsal = rehearsing(chatting(Loop("Sell.", [price]).run), clock=lambda: now)
    model.answer = in_turn(calls(("price", {"item": "desk"})), "It is 1299.5.")
    outcomes = []
    for minutes in (0, 9, 2):
        now += timedelta(minutes=minutes)
        outcomes.append((await say(rehearsal, conversation="a")).outcome)
    assert outcomes == ["verified", "verified", "needs_human"]


async def test_a_guessed_slot_is_asked_for_and_the_reply_reaches_the_model(model):
    def answer(body):
        if tool_results(body):
            return "Order A-4417 has shipped."
        return calls(("track", {"order": "A-4417" if "4417" in json.dumps(body) else "A-1"}))

    model.answer = answer
    waiting = await say(shop(), "Where is order A-12?")
    assert (waiting.outcome, waiting.detail) == ("input_required", "What is your order number?")
    step = await say(shop(), "Where is my order?", replies=[Reply("It is a-4417.")])
    assert (step.output, step.usage.tool_calls) == ({"reply": "Order A-4417 has shipped."}, 1)


async def test_a_result_fills_a_slot_unless_it_only_repeats_the_models_guess(model):
    @skill
    async def search(words: str):
        """Finds orders."""
        return {"searched": words, "found": ["B-7"]}

    for order, outcome in [("B-7", "verified"), ("A-1", "input_required")]:
        moves = calls(("search", {"words": "A-1"}), ("track", {"order": order}))
        model.answer = in_turn(moves, "Shipped.")
        assert (await say(shop([search, track]))).outcome == outcome


async def test_one_refusal_keeps_tools_that_worked_and_an_outage_vouches_for_nothing(model):
    async def work(context):
        with pytest.raises(AgentError) as raised:
            await Loop("Sell.", [price]).run("Hello.", context)
        return raised.value

    desk = {"tool": "price", "arguments": '{"item": "desk"}'}
    model.answer = in_turn(calls(("price", {"item": "lamp"})), error(400), desk, error(401))
    failure, _ = await within_a_task(work)
    assert ["tools" in body for body in model.chats] == [True, True, False, True]
    assert (failure.code, failure.retryable, failure.nothing_done) == ("model_failed", False, False)
    model.answer = error(401)
    assert (await within_a_task(work))[0].retryable


async def test_a_question_is_the_reply_in_a_conversation_or_after_a_change(model):
    def question():
        return calls(("ask_customer", {"question": "For how many?"}))

    model.answer = in_turn(question(), question(), calls(("book", {"works": True})), question())
    assert (await say(shop())).outcome == "input_required"
    assert (await say(shop(), conversation="a")).output == {"reply": "For how many?"}
    assert (await say(shop())).output == {"reply": "For how many?"}


async def test_a_question_does_not_repeat_the_calls_before_it(model, market, seller, customer):
    sent = []

    @skill
    async def send_letter(to: str):
        """Sends a letter."""
        sent.append(to)
        return {"letter": "L-1"}

    letter, question = ("send_letter", {"to": "Ann"}), ("ask_customer", {"question": "More?"})
    agent = chatting(Loop("You send letters.", [send_letter]).run)

    def script():
        return in_turn(calls(letter), calls(question), calls(letter), "Sent L-1.")

    model.answer = script()
    rehearsed = await say(rehearsing(agent), replies=[Reply("No")])
    assert (rehearsed.output, sent) == ({"reply": "Sent L-1."}, ["Ann"])
    assert tool_results(model.chats[2])[0]["data"] == {"letter": "L-1"}

    model.answer = script()
    async with agent.serving(market.url, seller.key):
        task = await customer.task(want=["reply"], input={"message": "Write to Ann."})
        await customer.send(f"/v1/tasks/{task['id']}/reply", {"message": "No"})
        assert (await customer.wait_for(task))["output"] == {"reply": "Sent L-1."}
    assert sent == ["Ann", "Ann"]


async def test_it_stays_within_its_tool_calls_tokens_and_time(model):
    model.answer = in_turn(calls(*[("price", {"item": item}) for item in "ab"]), "Only one.")
    assert (await say(shop(max_tool_calls=1))).usage.tool_calls == 1
    assert tool_results(model.chats[-1])[1]["code"] == "allowance_spent"

    model.chats.clear()
    model.answer = lambda _: calls(("price", {"item": "desk"}), tokens=600)
    step = await say(shop(price=METERED))
    assert step.detail == "allowance_spent: The task's allowance of tokens is spent."
    assert [body["max_completion_tokens"] < 700 for body in model.chats] == [True]

    model.answer = lambda _: asyncio.Event().wait()
    step = await say(shop(timeout_seconds=1.5))
    assert (step.outcome, "did not answer within" in step.detail) == ("error", True)


def many(number):
    async def work():
        """Works."""

    return [skill(name=f"s{n}", group=("billing", "travel")[n % 2])(work) for n in range(number)]


async def test_past_twenty_skills_a_group_comes_first(model):
    model.answer = in_turn("Hi.", calls(("open_group", {"group": "travel"})), "Hi.")
    await say(shop(many(20)))
    await say(shop(many(21)))
    await say(shop(many(21), {"invoice|refund": "billing"}), "A Refund, please.")
    whole, closed, opened, routed = map(tool_names, model.chats)
    assert (len(whole), closed) == (21, ["open_group", "ask_customer"])
    assert (opened[:2], len(opened), routed[:2]) == (["s1", "s3"], 12, ["s0", "s2"])


async def test_a_rule_calls_a_skill_before_the_model_is_asked(model):
    model.answer = "It has shipped."
    await say(shop(routes={r"order (?P<order>\d+)": track}), "Where is order 77?")
    [request] = model.chats
    assert tool_results(request)[0]["data"] == {"order": "77", "status": "shipped"}


def test_the_skills_are_checked_and_fixed_when_the_loop_is_made():
    skills = [price]
    loop = Loop("Sell.", skills)
    skills.append(book)
    assert loop.skills == (price,)
    for given, routes, words in [
        ([price, price], {}, "is taken"),
        ([len], {}, "not a skill"),
        ([*many(20), price], {}, "Give price a group"),
        (many(42), {}, "has 21 skills"),
        (many(2), {"a": "food"}, "Choose one of: billing, travel"),
        ([price], {"a": book}, "Add that"),
        ([price], {"(": price}, "no pattern"),
    ]:
        with pytest.raises(InvalidManifest, match=words):
            Loop("Sell.", given, routes=routes)


@dataclass
class Mood:
    tone: Literal["glad", "cross"]
    topics: list[str]
    name: str | None = None


async def test_a_model_writes_and_extracts_and_its_faults_are_one_error(model):
    async def work(context):
        own = Model.configured()
        given = [
            await own.write("Greet.", "Ann", context),
            await own.extract(Mood, "Read.", "!", context),
        ]
        for words in ("wrong form", "answered 401"):
            with pytest.raises(ModelError, match=words):
                await own.extract(Mood, "Read.", "!", context)
        return given

    model.answer = in_turn("Hello.", {"tone": "glad", "topics": []}, {"tone": "blue"}, error(401))
    given, step = await within_a_task(work, price=METERED)
    assert given == ["Hello.", Mood("glad", [])]
    assert step.usage.meters["tokens"] > 0


def test_the_operators_model_is_not_the_sellers_and_half_a_setting_is_refused(monkeypatch):
    for name in ("", "_URL", "_KEY"):
        monkeypatch.delenv(f"PIECEWORK_AGENT_MODEL{name}", raising=False)
    monkeypatch.setenv("PIECEWORK_MODEL", "the-operators")
    assert Model.configured() is None
    monkeypatch.setenv("PIECEWORK_AGENT_MODEL", "mine")
    with pytest.raises(InvalidRequest, match="not where it is"):
        Model.configured()
    with pytest.raises(InvalidRequest, match="http://"):
        Model("mine", url="localhost")
