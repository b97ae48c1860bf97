"""The slips of a first day cost nothing, or at least are named, with what to do next."""

import logging

import pytest

from piecework import Agent, AsyncClient, InvalidInput, Unauthenticated
from tests.cli.terminal import data, piecework, run, says
from tests.harness import eventually, ok
from tests.harness.browsers import reading
from tests.harness.markets import Party


async def test_a_customers_slips_are_named(folder, market, seller, customer):
    await seller.sell(ok(word_count=3))
    await seller.sell(ok(summary="Short."), name="brief", id="text.brief", outputs=["summary"])
    (folder / "notes.txt").write_text("one two three")

    def flow(value):
        first = "- {id: brief, capability: text.brief}"
        return f"{first}\n- {{capability: text.count_words, input: {{text: '{value}'}}}}"

    for meant in ("brief.summary", "${{ brief.summary }}"):
        said = await says(customer, "workflow - text=a", input=flow(meant), exits=1)
        assert "write bind: {text: brief.summary}" in said
    unfed = "- {id: count, capability: text.count_words}"
    assert "bind: {text: STEP.FIELD}" in await says(customer, "workflow -", input=unfed, exits=1)
    async with AsyncClient(market.url, customer.key) as client:
        with pytest.raises(InvalidInput, match=r"input\.text: JSON has no bytes"):
            await client.call("text.count_words", {"text": b"one two"})
    async with AsyncClient(market.url, "") as client:
        with pytest.raises(Unauthenticated, match="PIECEWORK_API_KEY"):
            await client.call("text.count_words", {"text": "one two"})
    assert await data(customer, "tasks list") == []

    quote = await data(customer, "workflow - text=a --quote", input=flow("brief.html"))
    task = await data(customer, f"quotes accept {quote['id']}")
    assert task["id"] in await says(customer, f"quotes accept {quote['id']}", exits=1)

    ask = "call text.count_words --quote text="
    assert "write text=@notes.txt" in (await run(customer, f"{ask}notes.txt")).stderr
    assert (await run(customer, f"{ask}@notes.txt")).stderr == ""


async def test_a_lower_cap_is_advised_only_where_one_would_do(market, seller):
    await seller.sell(ok(word_count=3), price={"base": "0.10", "per_second": "0.01"})
    for credit, would_do in (("0.09", False), ("0.10", True)):
        poor = await market.account(f"poor-{would_do}".lower(), credit=credit)
        said = await says(poor, "call text.count_words text=a", exits=1)
        assert ("lower max_price" in said) == would_do, said


async def test_a_seller_hears_why_no_task_will_come(folder, market, caplog):
    made = await market.operator.send("/v1/accounts", {"name": "sam", "admitted": False})
    sam = Party(market, "sam", made["api_key"])
    async with reading(market, sam) as browser:
        await browser.open("/sell/listings")
        await browser.open(browser.html.css_first(".selling-steps a").attributes["href"])
        assert "sell" in browser.fields("/keys")["scopes"]
        await browser.open("/sell/payouts")
        assert "once it has waited 14 days." in browser.text
    await says(sam, "init")
    said = (await run(sam, "publish agent.py")).stderr
    assert "piecework run agent.py" in said
    assert "not admitted" in said

    agent = Agent("counter", version="1.0.0", description="Counts words.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.001")
    async def count(text: str):
        """Counts the words in a text."""

    with caplog.at_level(logging.WARNING):
        async with agent.serving(market.url, sam.key):
            await eventually(lambda: "--agent sam/counter" in caplog.text)


def test_the_hint_on_a_new_field_is_enough_to_try_it(folder):
    piecework("init")
    file = folder / "agent.py"
    file.write_text(file.read_text().replace("word_count", "token_total"))
    hint = piecework("test agent.py text=a", exits=1).stderr.partition("write in FILE: ")[2]
    for blank, value in {"NAME": "token_total", "TEXT": "Tokens.", "TYPE": "integer"}.items():
        hint = hint.replace(blank, value)
    (folder / "fields.yaml").write_text(hint)
    assert "token_total: 2" in piecework("test agent.py text='a b' --fields fields.yaml").stdout
