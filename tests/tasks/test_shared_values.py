"""A value that many steps take is checked once and stored once, and each of them gets it whole."""

import asyncio
from operator import itemgetter
from random import Random

import pytest
from standardwebhooks import Webhook

from piecework.server.admission.checker import Checker
from piecework.server.db.compression import decompress
from piecework_schemas import limits
from tests.harness import attempts, capability, eventually, failure, never, ok
from tests.harness.instances import raw_instance

MARK = "a-mark-to-count"
TEXT = f'{MARK} "é"\0' + Random(1).randbytes(20_000).hex()
QUESTIONS = [f"Question {number}?" for number in range(8)]
ASKING = {"id": "text.ask", "inputs": ["text", "message"], "outputs": ["reply"], "price": "0.01"}
ASK_EACH = {"capability": "text.ask", "for_each": "input.texts", "bind": {"message": "item"}}
WRITING = {"id": "text.write", "inputs": [], "outputs": ["text"], "price": "0.01"}
ORDERS = {
    "input": {"workflow": [ASK_EACH], "input": {"texts": QUESTIONS, "text": TEXT}},
    "literal": {"workflow": [ASK_EACH | {"input": {"text": TEXT}}], "input": {"texts": QUESTIONS}},
    "result": {"workflow": [{"capability": "text.write"}, ASK_EACH], "input": {"texts": QUESTIONS}},
}


def answer(call):
    return ok(text=TEXT) if call["capability"] == "text.write" else ok(reply="Yes.")


async def copies(sql):
    documents = await sql.fetch(
        """SELECT input FROM payloads UNION ALL SELECT output FROM payloads
        UNION ALL SELECT proposal FROM quotes"""
    )
    documents += [(decompress(state),) for (state,) in await sql.fetch("SELECT state FROM tasks")]
    return sum(stored.count(MARK.encode()) for (stored,) in documents if stored)


async def traced_inputs(party, task):
    return [each["input"] for each in (await party.read(f"/v1/traces/{task['id']}"))["attempts"]]


async def add_fields(seller, **schemas):
    for name, schema in schemas.items():
        await seller.send("/v1/fields", {"name": name, "description": "Rows.", "schema": schema})
        await seller.market.operator.send(f"/v1/fields/{name}/approve")


@pytest.mark.parametrize("source", ORDERS)
async def test_it_is_stored_once_until_it_is_erased(sql, seller, customer, source):
    agent = await seller.sell(answer, capability(**WRITING), **ASKING)
    task = await customer.task(**ORDERS[source])

    given = [call["input"] for call in agent.calls if call["capability"] == "text.ask"]
    expected = [{"text": TEXT, "message": question} for question in QUESTIONS]
    assert sorted(given, key=itemgetter("message")) == expected
    headers, body = agent.requests[-1]
    Webhook(agent.listing["signing_secret"]).verify(body, headers)
    assert await copies(sql) == 1
    for party in (customer, seller):
        traced = filter(None, await traced_inputs(party, task))
        assert sorted(traced, key=itemgetter("message")) == expected
    assert await customer.read(f"/v1/tasks/{task['id']}/request") == ORDERS[source]

    await customer.send(f"/v1/tasks/{task['id']}/erase")
    assert await copies(sql) == 0
    assert not any(await traced_inputs(seller, task))


async def test_a_quote_and_failed_attempts_add_no_copies(sql, seller, customer):
    await seller.sell(failure(retryable=True), **ASKING)
    quote = await customer.send("/v1/quotes", ORDERS["literal"])
    assert await copies(sql) == 1

    task = await customer.task(quote=quote["id"])
    assert len(await traced_inputs(customer, task)) > len(QUESTIONS)
    assert await copies(sql) == 2

    await customer.send(f"/v1/tasks/{task['id']}/erase")
    assert await copies(sql) == 0


async def test_items_and_gathered_results_are_traced_from_their_one_copy(sql, seller, customer):
    await add_fields(seller, pages={"type": "array"})
    pages = [{"body": f"{number} {TEXT}"} for number in range(3)]
    more = capability("pages.count", "0.01", inputs=["pages"])

    def shout(call):
        text = call["input"].get("text")
        return ok(reply=text.upper(), word_count=1) if text else ok(word_count=3)

    await seller.sell(shout, more, outputs=["reply"], price="0.01")
    counting = {"capability": "text.count_words", "for_each": "input.pages", "id": "shout"}
    workflow = [
        counting | {"bind": {"text": "item.body"}},
        {"capability": "pages.count", "bind": {"pages": "shout.reply"}},
        counting | {"id": "again", "for_each": "shout.reply", "bind": {"text": "item"}},
    ]
    task = await customer.task(workflow=workflow, input={"pages": pages})

    shouted = [page["body"].upper() for page in pages]
    texts = [page["body"] for page in pages] + shouted
    expected = [{"text": text} for text in texts] + [{"pages": shouted}]
    assert sorted(await traced_inputs(customer, task), key=str) == sorted(expected, key=str)
    assert await sql.fetchval("SELECT max(octet_length(input)) FROM full_attempts") < 100


async def test_the_next_owner_finds_it(deployment, sql, market, seller, customer):
    agent = await seller.sell(never, timeout_seconds=60, **ASKING)
    task = await customer.task(wait=1, **ORDERS["literal"])
    await eventually(lambda: len(agent.calls) == len(QUESTIONS))
    await market.stop()
    agent.answer = answer
    customer = customer.at(await deployment.start())

    assert (await customer.wait_for(task))["status"] == "completed"
    assert {input["text"] for input in await traced_inputs(customer, task)} == {TEXT}
    assert await copies(sql) == 1


async def test_it_counts_once_against_the_limit_on_a_tasks_data(monkeypatch, seller, customer):
    monkeypatch.setattr(limits, "TASK_DATA_BYTES", 2 * len(TEXT))
    await seller.sell(answer, **ASKING)
    assert (await customer.task(**ORDERS["input"]))["status"] == "completed"


async def test_a_fan_outs_checks_are_stored_once_and_apply_to_every_item(sql, seller, customer):
    await seller.sell(answer, **ASKING)
    workflow = [ASK_EACH | {"checks": {"reply": {"excludes": ["yes", MARK]}}}]
    task = await customer.task(workflow=workflow, input={"texts": QUESTIONS, "text": "Hm."})

    assert [len(step["flags"]) for step in task["steps"][1:]] == [1] * len(QUESTIONS)
    assert decompress(await sql.fetchval("SELECT state FROM tasks")).count(MARK.encode()) == 1


@pytest.mark.parametrize(("last_row", "status"), [(0, "completed"), ("0", "failed")])
async def test_it_is_checked_once(monkeypatch, seller, customer, last_row, status):
    checked, first_misfit = [], Checker.first_misfit

    async def counting(self, pairs, who):
        checked.extend(schema.schema for schema, _ in pairs)
        return await first_misfit(self, pairs, who)

    monkeypatch.setattr(Checker, "first_misfit", counting)
    numbers = {"type": "array", "items": {"type": "integer"}}
    await add_fields(seller, rows={"type": "array"}, numbers=numbers)
    await seller.sell(answer, **ASKING | {"inputs": ["numbers", "message"]})
    step = ASK_EACH | {"bind": {"message": "item", "numbers": "input.rows"}}
    input = {"texts": QUESTIONS, "rows": [*range(50_000), last_row]}
    task = await customer.task(workflow=[step], input=input)

    assert {each["status"] for each in task["steps"]} == {status}
    assert checked.count(numbers) == 1
    if status == "failed":
        assert task["steps"][3]["error"]["detail"].startswith("text-ask[2].numbers: at [50000]")


async def test_an_instance_is_sent_more_only_once_it_has_the_last(monkeypatch, deployment):
    monkeypatch.setattr(limits, "INPUT_BYTES_AT_ONCE", 4 * len(TEXT))
    market = await deployment.start()
    seller, customer = await market.account("acme"), await market.account("alice", credit="1.00")
    async with raw_instance(seller, timeout_seconds=60, **ASKING) as instance:
        ordering, taken = asyncio.create_task(customer.task(**ORDERS["input"])), []
        while len(taken) < len(QUESTIONS):
            taken += [await instance.take(), await instance.take()]
            small = asyncio.create_task(
                customer.task(capability="text.ask", input={"text": "Hm.", "message": "Well?"})
            )
            assignment, reply_subject = await instance.take()
            assert assignment["input"]["text"] == "Hm."
            await instance.send(reply_subject, ok(reply="Yes."))
            assert attempts(await small) == [("acme/agent", "verified")]
            await instance.beat(running=[each["attempt_id"] for each, _ in taken])
        for assignment, reply_subject in taken:
            assert assignment["input"]["text"] == TEXT
            await instance.send(reply_subject, ok(reply="Yes."))
        assert (await ordering)["status"] == "completed"
