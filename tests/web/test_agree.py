"""The option `agree` in the task form and at a gateway."""

from tests.harness import ok
from tests.harness.gateways import mcp_client


async def test_the_form_and_a_gateway_pay_for_two_results(market, seller, rival, customer, read):
    await seller.sell(ok(word_count=3), price="0.01")
    await rival.sell(ok(word_count=3), price="0.02")
    reader = await read(market, customer)
    await reader.open("/playground?capability=text.count_words")

    await reader.submit("/playground", agree="2", **{"input.text": "one two three"})
    await reader.submit(f"{reader.path}/accept")
    task = await customer.wait_for({"id": reader.path.rpartition("/")[2]})
    await reader.open(reader.path)
    async with mcp_client(customer) as mcp:
        result = await mcp.call_tool("text_count_words", {"text": "a b c"}, meta={"agree": 2})

    assert task["charge"]["total"] == result.meta["receipt"]["charge"]["total"] == "0.030000"
    assert "Count words #2" in reader.text
