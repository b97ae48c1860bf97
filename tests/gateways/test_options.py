"""An option that is misspelt or misplaced is honoured or refused, at every way in."""

import openai
import pytest
from a2a.utils.errors import InvalidParamsError

from piecework import AsyncClient
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError
from piecework_schemas.option_names import OPTIONS, option_like
from tests.cli.terminal import run
from tests.gateways.test_every_gateway import HEADERS, PATHS, bodies, knock
from tests.harness import capability
from tests.harness.gateways import (
    a2a_client,
    a2a_send,
    count_words,
    mcp_client,
    openai_client,
    spent,
)

TEXT = {"text": "one two three"}
CAP = {"max_price": "0.01"}
NEAR_MISSES = [
    *({name: "0.01"} for name in ("maxPrice", "max-price", "max_prise", "MAX_PRICE", "max_cost")),
    {"piecework/max_price": "0.01"},
    {"options": CAP},
    {"extra_body": {"maxPrice": "0.01"}},
    {"idempotencyKey": "once"},
    {"deadline": 5},
    {"agnet": "rival/agent"},
    {"minQuality": 0.9},
    {"conversationId": "talk"},
]


def chat(client, **extra):
    messages = [{"role": "user", "content": TEXT["text"]}]
    return client.chat.completions.create(model="text.count_words", messages=messages, **extra)


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_is_known_in_other_spellings(option):
    camel = option.title().replace("_", "")
    spellings = (camel, option.upper(), f"X-Piecework-{option.replace('_', '-')}", f"{option}s")

    assert {option_like(each) for each in spellings} == {option}


async def test_the_official_clients_near_misses_are_refused(seller, customer):
    endpoint = await seller.sell(count_words)

    async with (
        mcp_client(customer) as mcp,
        a2a_client(customer) as a2a,
        openai_client(customer) as client,
    ):
        for given in NEAR_MISSES:
            result = await mcp.call_tool("text_count_words", TEXT, meta=given)
            assert "would have no effect" in result.content[0].text, given
            assert (await mcp.call_tool("text_count_words", TEXT | given)).is_error
            with pytest.raises(InvalidParamsError, match="would have no effect"):
                await a2a_send(a2a, TEXT, metadata=given)
            with pytest.raises(InvalidParamsError):
                await a2a_send(a2a, {"data": TEXT | given})
            with pytest.raises(openai.BadRequestError, match="would have no effect"):
                await chat(client, extra_body=given)
        with pytest.raises(openai.BadRequestError, match='If you mean "max_price"'):
            await chat(client, metadata=CAP)
        with pytest.raises(openai.BadRequestError, match='If you mean "reply_to"'):
            await chat(client, extra_body={"replyTo": "task_1"})
        with pytest.raises(InvalidParamsError, match="would have no effect"):
            await a2a_send(a2a, TEXT | {"metadata": CAP})
        with pytest.raises(InvalidParamsError, match="the listing at this address"):
            await a2a_send(a2a, TEXT, metadata={"agent": "rival/agent"})
        assert endpoint.calls == []

        labels = {"agent": "researcher", "version": "2", "conversation_id": "7", "team": "blue"}
        await chat(client, metadata=labels, max_tokens=5, user="bob")
        await mcp.call_tool("text_count_words", TEXT, meta={"editor.conversationId": "7"})
    assert await spent(customer) == 0.20


async def test_an_option_at_the_wrong_level_of_a_body_is_refused(seller, customer):
    await seller.sell(count_words)
    mcp, a2a, completion = bodies()
    params, message = a2a["params"], a2a["params"]["message"]
    crowd = {f"name{number}": 1 for number in range(limits.GATEWAY_NAMES + 1)}
    misplaced = {
        PATHS[0]: [mcp | CAP, mcp | {"_meta": CAP}, mcp | {"params": mcp["params"] | CAP}],
        PATHS[1]: [
            a2a | {"params": params | more}
            for more in (CAP, {"configuration": CAP}, {"message": message | CAP})
        ],
        PATHS[2]: [completion | {"messages": [completion["messages"][0] | CAP]}],
    }

    for path, requests in misplaced.items():
        for body in requests:
            assert "would have no effect" in (await customer.post(path, body, headers=HEADERS)).text
    assert (await customer.post(PATHS[2], completion | crowd)).status_code == 413
    assert await spent(customer) == 0


async def test_every_option_is_honoured_at_a_gateway(seller, rival, customer):
    await seller.sell(count_words, price="0.01")
    await rival.sell(count_words, price="0.20")
    deny, order = {"deny": ["acme"]}, {"capability": "text.count_words", "input": TEXT}

    async with mcp_client(customer) as mcp, openai_client(customer) as client:
        receipts = [
            (await mcp.call_tool("text_count_words", TEXT, meta=deny)).meta["receipt"],
            (await mcp.call_tool("Piecework_run", order, meta=deny)).structured_content,
            (await chat(client, extra_body={"allow": ["rival"]})).receipt,
        ]
        quote = (await mcp.call_tool("Piecework_quote", order | deny)).structured_content
        capped = await mcp.call_tool("Piecework_run", {"quote": quote["id"]}, meta=CAP)
    async with mcp_client(customer, "?agent=acme/agent") as mcp:
        twice = await mcp.call_tool("text_count_words", TEXT, meta={"agent": "rival/agent"})

    assert [receipt["steps"][0]["agent"] for receipt in receipts] == ["rival/agent"] * 3
    assert capped.meta["error"]["code"] == "price_above_cap"
    assert "agent is given twice" in twice.content[0].text
    assert await spent(customer) == 0.60


async def test_a_header_that_nothing_reads_is_refused(seller, customer):
    await seller.sell(count_words)
    order = {"capability": "text.count_words", "input": TEXT}
    strays = [
        *({name: "0.01"} for name in ("X-Max-Price", "Piecework-MaxPrice", "max_price")),
        {"X-Idempotency-Key": "once"},
        {"Piecework-Agent": "rival"},
        {"Prefer": "wait=5, max-price=0.01"},
        {"Prefer": "cost"},
    ]

    for headers in strays:
        answers = await knock(customer, **headers)
        answers.append(await customer.post("/v1/tasks", order, headers=headers))
        assert all("would have no effect" in answer.text for answer in answers), headers
    for path in ("/v1/tasks", "/v1/quotes"):
        capped = await customer.post(path, order, headers={"Piecework-Max-Price": "0.01"})
        assert "give it in the body" in capped.text
        assert (await customer.post(f"{path}?max_price=0.01", order)).status_code == 400
    assert await spent(customer) == 0


async def test_an_option_among_the_input_is_refused_even_if_it_is_a_field(market, seller, customer):
    field = {"name": "max_price", "description": "The dearest product.", "schema": {}}
    await seller.send("/v1/fields", field)
    await market.operator.send("/v1/fields/max_price/approve")
    await seller.sell(count_words, capability("shop.search", inputs=["text", "max_price"]))

    for request in ({}, {"want": ["summary"]}, {"workflow": [{"capability": "text.count_words"}]}):
        assert (await customer.order(input=TEXT | CAP, **request)).status_code == 422
    async with AsyncClient(market.url, customer.key) as client:
        with pytest.raises(PieceworkError, match='If you mean the option "max_price"'):
            await client.call("text.count_words", TEXT | CAP)
        with pytest.raises(PieceworkError, match='Did you mean "max_price"'):
            await client.call("text.count_words", TEXT, maxPrice="0.01")
    for pair in ("max_price=1", "maxPrice=1"):
        await run(customer, f"call text.count_words text=one {pair}", exits=1)
    assert await spent(customer) == 0

    assert (await customer.task(capability="shop.search", input=TEXT | CAP))["output"]
