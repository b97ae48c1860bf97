"""The loop's three layers of memory."""

import json

import pytest

from benchmarks import tokens
from piecework import Agent, Context
from piecework.kit import Loop, skill
from tests.harness.kit import chatting, rehearsing, say
from tests.harness.models import calls, error, scripted_model


@pytest.fixture
async def model(monkeypatch):
    async with scripted_model() as model:
        model.configure(monkeypatch)
        yield model


@skill(result_chars=20_000)
async def read():
    """Reads something long."""
    return "字" * 15_000


def clerk(**terms):
    return chatting(Loop("You are a clerk.", [read]).run, **terms)


def said_in(request):
    return [each["content"] for each in request["messages"] if each["role"] == "user"]


async def test_thirty_turns_send_far_less_and_the_first_facts_still_arrive():
    script = await tokens.converse(40, count=len)
    assert script.sent < 0.3 * script.whole
    assert script.summaries == 3
    assert all(fact in script.last_request for fact in tokens.FACTS)


async def test_no_turn_falls_between_the_last_five_and_the_summary(model):
    model.answer = lambda body: "Yes." if "tools" in body else "The gist."
    rehearsal = rehearsing(clerk())
    for letter in "abcdefghi":
        await say(rehearsal, letter, conversation="a")
    eighth, summary, ninth = model.chats[-3:]
    assert said_in(eighth) == list("abcdefgh")
    assert "Customer: a\nAgent: Yes." in said_in(summary)[0]
    assert said_in(ninth)[0].endswith("The gist.\n[End]\n\nd")
    assert said_in(ninth)[1:] == list("efghi")


async def test_a_rule_sums_up_by_the_tenth_turn_where_the_model_will_not(model):
    model.answer = lambda body: "Yes." if "tools" in body else error(400)
    rehearsal = rehearsing(clerk())
    for message in ["My locker is 4417.", *"bcdefghij"]:
        await say(rehearsal, message, conversation="a")
    assert sum("tools" not in body for body in model.chats) == 3
    model.answer = "It is 4417."
    assert (await say(rehearsal, "Which?", conversation="a")).output == {"reply": "It is 4417."}
    assert said_in(model.chats[-1])[0].startswith("[Summary")
    assert "My locker is 4417." in said_in(model.chats[-1])[0]


async def test_long_turns_never_outgrow_the_state(model):
    def answer(body):
        is_done = "tools" not in body or body["messages"][-1]["role"] == "tool"
        return "答" * 3_000 if is_done else calls(("read", {}))

    model.answer, rehearsal = answer, rehearsing(clerk())
    steps = [await say(rehearsal, "问" * 20_000, conversation="a") for _ in range(9)]
    assert {step.outcome for step in steps} == {"verified"}
    assert (await say(rehearsal, "问" * 20_001)).outcome == "invalid_input"


async def test_memory_outlives_the_agent_and_is_one_customers_alone(
    model, market, seller, customer
):
    async def heard(party, message, conversation):
        async with clerk(memory=True).serving(market.url, seller.key):
            request = {"capability": "test.chat", "input": {"message": message}}
            assert (await party.task(**request, conversation=conversation))["status"] == "completed"
        return json.dumps(model.chats[-1])

    model.answer = "Noted."
    stranger = await market.account("stranger", credit="1")
    await heard(customer, "My parrot is called Ferdinand.", "a")
    assert "Ferdinand" in await heard(customer, "Thanks.", "a")
    assert "Ferdinand" in await heard(customer, "What is my parrot called?", "b")
    assert "Ferdinand" not in await heard(stranger, "What is my parrot called?", "a")

    front = Agent("front", version="1.0.0", description="Passes messages on.")

    @front.capability("test.relay", outputs=["reply"], price="0.1", timeout_seconds=30)
    async def relay(message: str, context: Context):
        """Hires the clerk, whose one customer is then this seller."""
        return (await context.call("test.chat", {"message": message})).output

    hirer = await market.account("hirer", credit="1")
    async with (
        clerk(memory=True).serving(market.url, seller.key),
        front.serving(market.url, hirer.key),
    ):
        for party, message in [(customer, "My cat is Isabella."), (stranger, "Who is my cat?")]:
            await party.task(capability="test.relay", input={"message": message})
    assert said_in(model.chats[-1]) == ["Who is my cat?"]
