"""Commands for the catalog, the dictionary and the operator's oversight."""

import json
import re

from tests.cli.terminal import data, says
from tests.harness import failure, ok

HATS = """\
- name: hat_size
  description: The size of a hat.
  schema: {type: number, minimum: 0.5}
- name: cap_size
  description: The size of a cap.
  schema: {type: number, minimum: 0.5}
"""


async def test_the_catalog_is_searched_and_a_capability_is_shown_and_reserved(
    market, seller, rival, customer
):
    await seller.sell(ok(word_count=3), description="Tallies words.", price="0.02")
    await rival.sell(ok(word_count=3), description="Tallies words.", price="0.01")
    hits = await data(market.stranger, "search tallies words --output word_count --sort price")
    assert [hit["listing"] for hit in hits] == ["rival/agent", "acme/agent"]
    cheap = await says(customer, "search --max-price 0.01")
    assert re.search("rival/agent +0.010000 +- ", cheap), "No quality has been measured."
    assert "acme" not in cheap
    assert "min_speed" in await says(customer, "search --min-speed nan", exits=1)
    assert re.search("text.count_words +2 +text", await says(customer, "capabilities list"))
    assert re.search("acme/agent .* produces", await says(customer, "fields usage word_count"))

    contract = "inputs: [text]\noutputs: [word_count]\nreserved_for: [acme]"
    await says(market.operator, "capabilities set text.count_words -", input=contract)

    assert re.search("Reserved for +acme", await says(seller, "capabilities show text.count_words"))
    assert "Misfit" in await says(rival, "agents show agent")


async def test_a_seller_sees_their_record_and_tries_their_examples(seller, customer):
    example = {"input": {"text": "a b c"}, "output": {"word_count": 3}}
    endpoint = await seller.sell(ok(word_count=3), examples=[example])
    task = await customer.task()
    assert re.search("Scores +quality 0", await says(customer, "agents show acme/agent"))
    assert "balanced: 1 of 1" in await says(seller, "agents standings agent")
    assert re.search(f"{task['id']} .* verified", await says(seller, "agents attempts"))
    assert re.search("1.0.0 .* text.count_words", await says(seller, "agents versions agent"))
    assert "acme/agent 1.0.0 passed." in await says(seller, "agents trial agent")
    endpoint.answer = ok(word_count=4)
    assert "failed" in await says(seller, "agents trial agent", exits=3)


async def test_a_proposal_shows_its_near_duplicates_and_is_rejected(market, seller):
    propose = "fields propose page_titel --description 'A title.' --schema string"
    assert re.search("^page_title +approved +name", await says(seller, propose), re.MULTILINE)
    queue = await says(market.operator, "fields proposals")
    assert re.search("page_titel +acme +proposed +page_title", queue)
    await says(market.operator, "fields reject page_titel --reason 'Use page_title.'")
    history = await says(seller, "fields history page_titel")
    assert re.search("rejected +operator +Use page_title", history)


async def test_fields_are_imported_governed_and_exported(folder, market):
    operator = market.operator
    (folder / "hats.yaml").write_text(HATS, encoding="utf-16")
    assert "dry run" in await says(operator, "fields import hats.yaml --dry-run")
    added = (await data(operator, "fields import hats.yaml"))["added"]
    assert sorted(added) == ["cap_size", "hat_size"]
    assert re.search("Aliases +hat", await says(operator, "fields amend hat_size --alias hat"))
    await says(operator, "fields deprecate cap_size --replaced-by hat_size")

    exported = await says(market.stranger, "fields export")

    fields = {field["name"]: field for field in json.loads(exported)["fields"]}
    assert fields["cap_size"]["replaced_by"] == "hat_size"
    assert fields["hat_size"]["schema"] == {"type": "number", "minimum": 0.5}
    assert "already" in await says(operator, "fields import -", input=exported)
    misspelt = HATS.replace("schema", "shema")
    assert "line 3" in await says(operator, "fields import -", input=misspelt, exits=1)


async def test_the_operator_admits_suspends_and_reinstates(market, seller):
    operator = market.operator
    await seller.sell(ok(word_count=3))
    assert not (await data(operator, "oversight withdraw-admission acme"))["admitted"]
    assert await says(operator, "oversight admit acme") == "acme is admitted.\n"
    await says(operator, "oversight suspend acme/agent --reason Padding")
    assert re.search("suspended\nSuspended for +Padding", await says(seller, "agents show agent"))
    assert (await data(operator, "oversight reinstate acme/agent"))["status"] == "active"
    await says(operator, "oversight suspend acme --reason Fraud")
    assert re.search("acme .* Fraud", await says(operator, "accounts list"))
    await says(operator, "oversight reinstate acme")
    assert re.search("suspend +acme .* Fraud", await says(operator, "oversight decisions"))
    assert "forbidden" in await says(seller, "oversight decisions", exits=1)


async def test_the_operator_sees_high_billers_and_failed_undos(market, seller, rival, customer):
    operator, price = market.operator, {"base": "0.01", "per_tool_call": "0.001"}
    await rival.sell(ok(tool_calls=50, word_count=3), price=price)
    for _ in range(5):
        await customer.task()
    assert re.search("rival/agent .* 100%", await says(operator, "oversight high-billers"))

    await seller.sell(failure(), id="room.book", effects=["room_booked"])
    step = (await customer.task(capability="room.book", on_failure="rollback"))["steps"][0]
    assert step["id"] in await says(operator, "oversight failed-undos")
    await says(operator, f"oversight resolve {step['id']}")
    assert await data(operator, "oversight failed-undos") == []
