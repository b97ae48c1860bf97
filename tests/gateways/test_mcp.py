"""The marketplace as an MCP server."""

import json

import pytest
from mcp import MCPError

from tests.harness import capability, eventually, never, ok
from tests.harness.gateways import ask_for_a_limit, count_words, mcp_client, spent

TEXT = {"text": "one two three"}
COUNT = {"capability": "text.count_words", "input": TEXT}


async def all_tools(client):
    pages = [await client.list_tools()]
    while pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
    return [tool for page in pages for tool in page.tools]


def code_of(result):
    assert (result.is_error, result.structured_content) == (True, None)
    return result.meta["error"]["code"]


async def test_the_official_client_makes_a_paid_call_in_either_revision(seller, customer):
    endpoint = await seller.sell(count_words, use_when="You have a text.")
    revisions = set()

    for mode in ("auto", "legacy"):
        async with mcp_client(customer, mode=mode) as client:
            tool = (await all_tools(client))[-1]
            result = await client.call_tool(tool.name, TEXT, meta={"idempotency_key": "once"})
            revisions.add(client.protocol_version)

        assert result.structured_content == json.loads(result.content[0].text) == {"word_count": 3}
        receipt = result.meta["receipt"]
        assert receipt | {"output": {"word_count": 3}} == await customer.wait_for(receipt)

    assert len(revisions) == 2
    assert (tool.name, tool.input_schema["required"]) == ("text_count_words", ["text"])
    assert "Use when: You have a text." in tool.description
    count = tool.output_schema["properties"]["word_count"]
    assert (count["type"], count["x-piecework-unit"]) == ("integer", "words")
    assert (len(endpoint.calls), await spent(customer)) == (1, 0.10)
    assert (await seller.balance())["earnings"] == "0.085000"


async def test_two_sellers_with_a_tool_called_search_are_each_reached_and_paid(
    seller, rival, customer
):
    await seller.sell(ok(word_count=1), capability("search", "0.01"), id="acme.search")
    await rival.sell(ok(word_count=2), capability("search", "0.02"), id="rival.search", price="0.2")

    async with mcp_client(customer) as client:
        names = [tool.name for tool in await all_tools(client)]
        results = [await client.call_tool(name, TEXT) for name in ("acme_search", "rival_search")]
    async with mcp_client(customer, "?agent=rival/agent") as client:
        assert [tool.name for tool in await all_tools(client)][-2:] == ["rival_search", "search"]
        results.append(await client.call_tool("search", TEXT))

    assert len(set(names)) == len(names)
    assert [result.structured_content["word_count"] for result in results] == [1, 2, 2]
    earnings = [(await party.balance())["earnings"] for party in (seller, rival)]
    assert earnings == ["0.085000", "0.187000"]


async def test_tools_come_in_pages_of_what_the_caller_may_buy(market, seller, rival, customer):
    await seller.sell(count_words, *(capability(f"job.n{n:03}") for n in range(120)))
    schema = {"$defs": {"n": {"type": "integer"}}, "type": "array", "items": {"$ref": "#/$defs/n"}}
    await rival.send("/v1/fields", {"name": "tally", "description": "Counts.", "schema": schema})
    await market.operator.send("/v1/fields/tally/approve")
    private = {
        "name": "secret",
        "version": "1",
        "description": "Not for all.",
        "visibility": "private",
        "runtime": {"kind": "http", "url": market.host(ok(tally=[1, 2])).url},
        "capabilities": [capability("secret.tally", "0", outputs=["tally"])],
    }
    await rival.send("/v1/agents", private)

    async with mcp_client(customer) as client:
        assert len((await client.list_tools()).tools) == 106
        assert len({tool.name for tool in await all_tools(client)}) == 127
        for meta in (None, {"agent": "rival/secret"}):
            with pytest.raises(MCPError, match="There is no tool"):
                await client.call_tool("secret_tally", TEXT, meta=meta)
        with pytest.raises(MCPError, match="cursor must be"):
            await client.list_tools(cursor="nonsense")
    async with mcp_client(customer, "?tools=general") as client:
        assert all(tool.meta["piecework/general"] for tool in await all_tools(client))
    async with mcp_client(rival, "?agent=rival/secret") as client:
        # The client checks the result against the schema, and so follows its $ref.
        result = await client.call_tool("secret_tally", TEXT)
        assert result.structured_content == {"tally": [1, 2]}


async def test_refusals_and_failures_are_free_and_show_no_output(seller, customer):
    await seller.sell(ok(word_count="LEAKED"))
    reader = await customer.new_key(scopes=["read"])

    async def call(party=customer, arguments=TEXT, meta=None, **headers):
        async with mcp_client(party, headers=headers) as client:
            return await client.call_tool("text_count_words", arguments, meta=meta)

    assert code_of(await call(arguments={"text": 5})) == "invalid_input"
    assert code_of(await call(meta={"max_price": "cheap"})) == "invalid_request"
    assert code_of(await call(meta={"max_price": 0.01})) == "price_above_cap"
    standing = {"Piecework-Max-Price": "0.01"}
    assert code_of(await call(meta={"max_price": "5"}, **standing)) == "price_above_cap"
    assert code_of(await call(reader)) == "forbidden"
    rejected = await call()
    assert (rejected.is_error, rejected.meta["receipt"]["status"]) == (True, "failed")
    assert "LEAKED" not in rejected.model_dump_json()
    assert await spent(customer) == 0


async def test_a_model_searches_quotes_runs_replies_and_cancels(seller, rival, customer):
    endpoint = await seller.sell(ask_for_a_limit, description="Counts the words of a text.")

    async def use(client, tool, **arguments):
        result = await client.call_tool(f"Piecework_{tool}", arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async with mcp_client(customer, headers={"Piecework-Max-Price": "0.50"}) as client:
        found = await use(client, "search", q="count words")
        assert [hit["capability"] for hit in found["items"]] == ["text.count_words"]
        assert found["input_fields"]["properties"]["text"]["type"] == "string"
        quote = await use(client, "quote", want=["word_count"], input=TEXT)
        task = await use(client, "run", quote=quote["id"])
        assert task["questions"][0]["text"] == "How many?"
        task = await use(client, "reply", task=task["id"], input={"max_words": 2})
        assert (task["output"], task["charge"]["total"]) == ({"word_count": 2}, quote["ceiling"])
        assert await use(client, "task", task=task["id"]) == task
        misspelt = await client.call_tool("Piecework_run", COUNT | {"max_prize": "1"})
        assert 'Did you mean "max_price"?' in misspelt.content[0].text
    async with mcp_client(rival) as client:
        assert (
            code_of(await client.call_tool("Piecework_task", {"task": task["id"]})) == "not_found"
        )

    endpoint.answer = never
    async with mcp_client(customer, headers={"Prefer": "wait=0"}) as client:
        slow = await client.call_tool("text_count_words", TEXT)
        assert code_of(slow) == "unfinished"
        await eventually(lambda: len(endpoint.calls) == 3)
        assert (await use(client, "cancel", task=slow.meta["receipt"]["id"]))[
            "status"
        ] == "cancelled"
