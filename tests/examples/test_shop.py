"""The wiper shop: whole conversations, its prices, and its use of a model."""

import random
import re
from decimal import Decimal

import pytest

from piecework import Agent, AgentError, Context
from piecework.examples import wiper_shop
from piecework.examples.wiper_shop import agent, catalog
from tests.harness.kit import rehearsing
from tests.harness.models import error, scripted_model

CAMRY = "2018 Toyota Camry"


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    monkeypatch.delenv("PIECEWORK_AGENT_MODEL", raising=False)


def talking(conversation="a"):
    shop = rehearsing(agent)

    async def say(message):
        step = await shop.call("shop.chat", {"message": message}, conversation=conversation)
        assert step.outcome == "verified", (message, step.detail)
        return step.output["stage"], step.output["reply"]

    return say


def order_number(reply):
    return re.search(r"W-[0-9A-F]+", reply)[0]


async def test_a_whole_conversation_on_a_marketplace(market, seller, customer):
    async def say(message, **options):
        task = await customer.task(capability="shop.chat", input={"message": message}, **options)
        assert (task["status"], task["charge"]["total"]) == ("completed", "0.001000")
        return task["output"]

    script = [
        ("Hello", "greeting", "invented"),
        ("I drive a Camry", "collecting", "What year"),
        ("2018", "quoted", "$29.98, or $26.98"),
        ("可以便宜点吗", "quoted", "25.48"),
        ("我想买,先问问保修", "confirming", "保修 12 个月"),
        ("好的,多少钱", "confirming", "25.48"),
        ("確認", "ordered", "已下單"),
        ("yes", "ordered", "already placed, at $25.48"),
        ("BMW X5 2020", "quoted", "$42.97, or $38.67"),
        ("I'll take it\x00", "confirming", "BMW X5"),
        ("yes", "ordered", "38.67"),
    ]
    replies = []
    async with agent.serving(market.url, seller.key):
        for message, stage, text in script:
            output = await say(message, conversation="wipers")
            assert (output["stage"], text in output["reply"]) == (stage, True), output
            replies.append(output["reply"])
        alone = [await say(message) for message in (CAMRY, "I'll take it", "yes")]
    assert order_number(replies[6]) == order_number(replies[7]) != order_number(replies[10])
    assert [output["stage"] for output in alone] == ["quoted", "collecting", "greeting"]
    assert "names no conversation" in alone[0]["reply"]


async def test_a_step_that_is_sent_again_places_the_same_order(market, seller, customer):
    flaky, orders = Agent("flaky-shop", version="1.0.0", description="Loses an answer."), []

    @flaky.capability("shop.chat", price="0.001")
    async def chat(message: str, context: Context) -> wiper_shop.Answer:
        """Sells wiper blades, but fails just after its first order."""
        answer = await wiper_shop.chat(message, context)
        if answer["stage"] == "ordered":
            orders.append(order_number(answer["reply"]))
            if len(orders) == 1:
                raise AgentError("unavailable", "The line dropped.", retryable=True)
        return answer

    async with flaky.serving(market.url, seller.key):
        for message in (CAMRY, "buy", "yes"):
            request = {"capability": "shop.chat", "input": {"message": message}}
            task = await customer.task(**request, conversation="a")
    assert orders == [order_number(task["output"]["reply"])] * 2


async def test_every_vehicle_and_year_is_quoted_exactly():
    prices = [str(catalog.blade_price(inches)) for inches in (20, 21, 24, 25)]
    assert prices == ["12.99", "14.99", "14.99", "16.99"]
    say = talking()
    for make, model in catalog.VEHICLES:
        for year in range(2017, 2026):
            stage, reply = await say(f"{make} {model} {year}")
            assert stage == ("quoted" if 2018 <= year <= 2024 else "collecting"), reply
            if stage == "quoted":
                *blades, subtotal, total = map(Decimal, re.findall(r"\$(\d+\.\d\d)\b", reply))
                assert sum(blades) == subtotal
                assert abs(total - subtotal * Decimal("0.9")) <= Decimal("0.005")


async def test_the_same_vehicle_after_an_order_is_a_new_quote():
    say = talking()
    messages = (CAMRY, "cheaper", "buy", "yes", f"Will it fit a {CAMRY}?", CAMRY)
    *_, ordered, asked, again = [await say(each) for each in messages]
    assert [stage for stage, _ in (ordered, asked, again)] == ["ordered", "ordered", "quoted"]
    assert "26.98" in again[1]


async def test_it_answers_in_the_customers_language():
    say = talking()
    for message, text in [
        ("請問有雨刷嗎", "請告訴我"),
        ("Camry 2018", "豐田凱美瑞"),
        ("保修多久", "12 個月"),
        ("ok", "回覆“確認”"),
        ("运费呢", "免运费"),
        ("Is the 凯美瑞 set durable?", "usually last"),
    ]:
        assert text in (await say(message))[1]


async def test_no_message_breaks_it_or_orders():
    say, chance = talking(), random.Random(7)
    pieces = (
        "Camry Honda 宝马 Audi 2018 '19 20 寸 not 不 , ? { } {0} \x00 \n ² ٢٠١٨ zork 年 X5 3 buy"
    )
    await say(CAMRY)
    await say("buy")
    for long in ("yes " * 200_000, "\ufdfa" * 2_000):
        stage, reply = await say(long)
        assert (stage, "2,000 characters" in reply) == ("confirming", True)
    for _ in range(400):
        words = chance.choices(pieces.split(" "), k=chance.randrange(7))
        assert (await say(chance.choice(["", " "]).join(words)))[0] != "ordered"


async def test_a_model_reads_what_the_rules_cannot_but_never_confirms(monkeypatch):
    say = talking()
    async with scripted_model() as model:
        model.configure(monkeypatch)
        model.answer = {"intents": ["lifespan"], "vehicle": CAMRY}
        stage, reply = await say("Mon tacot japonais")
        assert (stage, "26.98" in reply, "6 to 12" in reply) == ("quoted", True, True)
        model.answer = {"intents": ["proceed"], "vehicle": None}
        assert [(await say("Oui, allez"))[0] for _ in range(2)] == ["confirming"] * 2
        for model.answer in ({"intents": ["confirm"], "vehicle": None}, lambda _: error()):
            assert (await say("Oui, allez"))[0] == "confirming"
        asked = len(model.chats)
        assert [(await say(each))[0] for each in ("Warranty?", "yes")] == ["confirming", "ordered"]
        assert len(model.chats) == asked
        model.answer = {"intents": [], "vehicle": "Trabant"}
        assert "don't have sizes" in (await say("Et mon autre tacot"))[1]
