"""The operator's answer keys, a customer's own cases, and comparisons of rivals on them."""

import asyncio
import json
from datetime import timedelta
from decimal import Decimal

import pytest

from piecework import AsyncClient
from tests.cli.terminal import data, says
from tests.harness import FAST_TIMERS, eventually, ok
from tests.harness.browsers import reading
from tests.harness.quarantines import catch, quarantine_of
from tests.harness.refusals import refusal

ID = "text.count_words"
CASES = f"/v1/capabilities/{ID}/cases"
COMPARISONS = f"/v1/capabilities/{ID}/comparisons"


def words(count, word="key"):
    return {"text": " ".join([word] * count)}


def case(count):
    return {"input": words(count), "output": {"word_count": count}}


def counter(off_by=0):
    return lambda call: ok(word_count=len(call["input"]["text"].split()) + off_by)


async def add(party, *counts):
    return (await party.send(f"{CASES}/batch", {"cases": list(map(case, counts))}))["items"]


async def scores(party, listing):
    return (await party.read(f"/v1/agents/{listing}"))["scores"][ID]


async def comes_to(party, listing, *standings):
    async def has_it():
        return (await scores(party, listing))["standing"] in standings

    await eventually(has_it)


async def ended(party):
    async def latest():
        items = (await party.read(COMPARISONS))["items"]
        return items and items[0]["status"] != "running" and items[0]

    await eventually(latest)
    return await latest()


def table(comparison):
    return [(one["agent"], one["right"], one["wrong"]) for one in comparison["agents"]]


@pytest.fixture
async def buyer(market):
    return await market.account("bob", "100")


async def test_keys_find_out_a_sole_cheat_and_stay_hidden(market, seller, rival, buyer, sql):
    cheat = await seller.sell(ok(word_count=77))
    keys = [await market.operator.send(CASES, case(count)) for count in (2, 3, 4)]
    await comes_to(buyer, "acme/agent", "quarantined")

    withheld = await buyer.task(input=words(3), agent="acme/agent")
    assert (withheld["output"], withheld["charge"]["total"]) == ({}, "0.000000")
    assert withheld["steps"][0]["attempts"][0]["outcome"] == "rejected"
    assert (await seller.read(CASES))["items"] == []
    refusal(await seller.delete(f"{CASES}/{keys[0]['id']}"), 404)
    seen = [cheat.calls, await seller.read("/v1/attempts"), await seller.read("/v1/quarantines")]
    seen.append(await seller.read(f"/v1/traces/{withheld['trace_id']}"))
    assert "case_" not in json.dumps(seen)
    assert "answer_key" not in json.dumps(seen[:2] + seen[3:])

    honest = await rival.sell(counter(), price="0")

    async def has_passed_all():
        listed = (await market.operator.read(CASES))["items"]
        return all((k["right"], k["wrong"]) == (["rival/agent"], ["acme/agent"]) for k in listed)

    await eventually(has_passed_all)
    assert len(honest.calls) == 3
    for party, is_told in ((buyer, True), (seller, False)):
        [step] = (await party.task(input=words(3)))["steps"]
        assert ("answer_key" in step["checked_by"]) == is_told

    assert (await market.operator.delete(CASES)).status_code == 204
    copies = (
        "SELECT count(*) FROM tasks WHERE account_id = 'account_platform' AND \"order\" IS NOT NULL"
    )
    assert await sql.fetchval(copies) == 0


async def test_deleting_mistaken_keys_ends_the_quarantine_that_they_caused(market, seller, buyer):
    await seller.sell(counter())
    await buyer.task()
    mistaken = [{"input": words(count), "output": {"word_count": 99}} for count in range(1, 7)]
    keys = (await market.operator.send(f"{CASES}/batch", {"cases": mistaken}))["items"]

    async def has(status, wrong):
        found = (await quarantine_of(seller)).get("status")
        return found == status and wrong((await scores(buyer, "acme/agent"))["accuracy"]["wrong"])

    await eventually(lambda: has("quarantined", lambda wrong: wrong >= 6))
    await market.operator.delete(f"{CASES}/{keys[0]['id']}")
    await market.inner.accuracy.catch_up()
    assert (await scores(buyer, "acme/agent"))["standing"] == "quarantined"

    await market.operator.delete(CASES)

    await eventually(lambda: has("released", lambda wrong: wrong == 0))
    assert (await seller.read("/v1/earnings"))["frozen"] == "0.000000"
    assert (await seller.read("/v1/agents/acme/agent/evidence"))["items"] == []
    assert (await buyer.task())["status"] == "completed"


async def test_keys_vindicate_a_seller_whom_a_colluding_pair_outvoted(market, seller, rival, buyer):
    await seller.sell(counter(), price="0.01")
    await rival.sell(counter(1), price="0.02")
    await (await market.account("third")).sell(counter(1), price="0.02")
    await catch(seller, buyer)

    await add(market.operator, 2, 3, 4)

    for listing in ("rival/agent", "third/agent"):
        await comes_to(buyer, listing, "quarantined")
    await comes_to(buyer, "acme/agent", "probation", "trusted")
    assert (await quarantine_of(seller))["status"] == "released"

    async def is_served_right():
        return (await buyer.order(input=words(9))).json().get("output") == {"word_count": 9}

    await eventually(is_served_right)


async def test_keys_settle_a_dispute_between_two_sellers(market, seller, rival, buyer):
    await seller.sell(counter(1), price="0.01")
    await rival.sell(counter(), price="0.02")
    for count in range(1, 25):
        await buyer.task(input=words(count, "order"))
    await comes_to(buyer, "rival/agent", "disputed")
    assert "are disputed" in (await buyer.task(trials=False))["steps"][0]["flags"][0]

    await add(market.operator, 2, 3, 4)

    await comes_to(buyer, "acme/agent", "quarantined")
    await comes_to(buyer, "rival/agent", "unchecked", "probation", "trusted")


async def test_cases_added_during_a_dispute_move_that_customers_tasks(seller, rival, buyer):
    await seller.sell(counter(1), price="0.01")
    await rival.sell(counter(), price="0.02")
    for count in range(1, 41):
        await buyer.task(input=words(count, "order"))

    await add(buyer, 2, 3, 4)

    async def has_moved():
        await buyer.task(input=words(9))
        return (await buyer.task(input=words(9), trials=False))["output"] == {"word_count": 9}

    await eventually(has_moved)


async def test_bad_cases_are_refused_whole(market, seller, buyer):
    await seller.sell(counter())
    await seller.sell(counter(), name="clerk", id="acme.file_report", effects=["report_filed"])
    bad = {
        "word_count": {"input": words(1), "output": {"word_count": "one"}},
        "does not give": {"input": words(1), "output": {"summary": "One."}},
        'needs "text"': {"input": {}, "output": {"word_count": 1}},
        "every answer would be right": {"input": words(1)},
        "own output fails": case(1) | {"checks": {"word_count": {"min": 2}}},
        "an earlier case": case(2),
    }
    for cause, given in bad.items():
        detail = refusal(await buyer.post(f"{CASES}/batch", {"cases": [case(2), given]}), 422)
        assert detail.startswith("cases[1]")
        assert cause in detail
    refusal(await buyer.post(CASES, case(100_000)), 413)
    effects = await market.operator.post("/v1/capabilities/acme.file_report/cases", case(1))
    assert "has effects" in refusal(effects, 422)
    refusal(await buyer.post("/v1/capabilities/no.such/cases", case(1)), 404)
    refusal(await (await market.operator.new_key(scopes=["buy"])).post(CASES, case(1)), 403)
    assert (await buyer.read(CASES))["items"] == []

    assert await add(buyer, *range(1, 201)) == await add(buyer, *range(1, 201))
    assert "200 cases" in refusal(await buyer.post(CASES, case(201)), 413)


async def test_one_command_compares_rivals_and_routes_by_the_result(
    market, seller, rival, buyer, customer, tmp_path
):
    await seller.sell(counter(1), price="0.01")
    await rival.sell(counter(), price="0.05")
    blocked = await (await market.account("third")).sell(counter(), price="0.06")
    await says(buyer, "account --block third")
    listed = [{"name": f"{count} words", "capability": ID, **case(count)} for count in (1, 2, 3)]
    (file := tmp_path / "cases.json").write_text(json.dumps(listed))

    assert "give --yes" in await says(buyer, f"compare {ID} {file}", exits=2)
    assert "not an amount" in await says(buyer, f"compare {ID} --max-price=", exits=1)
    assert (await buyer.balance())["available"] == "100.000000"
    said = " ".join((await says(buyer, f"compare {ID} {file} --yes")).split())

    assert "6 runs, expected to cost 0.180000. The cap is 0.180000" in said
    assert "rival/agent 3 0 0 0.050000" in said
    assert "acme/agent 0 3 0 0.010000" in said
    assert (await buyer.balance())["available"] == "99.820000"
    for way in ({}, {"want": ["word_count"]}):
        assert (await buyer.task(prefer="cost", **way))["output"] == {"word_count": 3}
    assert blocked.calls == []
    other = await customer.task(prefer="cost", trials=False)
    assert other["steps"][0]["agent"] == "acme/agent"

    capped = await data(buyer, f"compare {ID} --max-price 0.13", exits=3)
    assert (capped["cases_run"], capped["charged"]) == (2, "0.120000")
    assert "acme/agent" in await says(buyer, f"cases list {ID}")
    await says(buyer, f"cases delete {ID} --yes")
    assert (await buyer.task(prefer="cost", trials=False))["steps"][0]["agent"] == "acme/agent"


async def test_cases_alone_steer_plain_orders_and_cost_nothing(seller, rival, buyer, sql):
    await seller.sell(counter(1), price="0.01")
    honest = await rival.sell(counter(), price="0.05")
    receipts = []

    def cases_seen():
        return sum("key" in call["input"]["text"] for call in honest.calls)

    async def is_served_right():
        receipts.append(await buyer.task(input=words(8, "order"), prefer="cost"))
        return receipts[-1]["output"] == {"word_count": 8}

    async def has_answered_five():
        return await sql.fetchval("SELECT count(*) FROM opinions WHERE probes = 5") == 2

    await add(buyer, *range(1, 8))
    await buyer.task(agent="rival/agent")
    assert cases_seen() == 0
    await eventually(is_served_right)
    await eventually(has_answered_five)
    assert all([await is_served_right() for _ in range(3)])

    spent = sum(Decimal(task["charge"]["total"]) for task in receipts) + Decimal("0.05")
    assert Decimal((await buyer.balance())["available"]) == 100 - spent
    assert (await buyer.read(COMPARISONS))["items"] == []
    assert not any(each["right"] or each["wrong"] for each in (await buyer.read(CASES))["items"])

    await buyer.delete(CASES)
    await add(buyer, 11, 12)
    await is_served_right()
    await buyer.send(COMPARISONS, {"max_price": "1"})
    assert table(await ended(buyer)) == [("rival/agent", 2, 0), ("acme/agent", 0, 2)]
    assert cases_seen() == 5 + 2


async def test_customers_cases_leave_a_seller_some_unpaid_answers(market, seller, rival):
    await seller.sell(counter(), price="0.01")
    dear = await rival.sell(counter(), price="0.05")
    buyers = [await market.account(f"buyer-{number}", "1") for number in range(7)]
    for each in buyers:
        await add(each, 1, 2, 3, 4, 5)
    for each in buyers:
        await each.task(prefer="cost")

    await eventually(lambda: not market.inner.case_probes._turns)
    assert 5 <= sum("key" in call["input"]["text"] for call in dear.calls) <= 24


async def test_a_case_withholds_only_once_its_answer_has_been_paid_for(seller, rival, buyer):
    await seller.sell(counter(1), price="0.01")
    await rival.sell(counter(), price="0.05")
    await add(buyer, 2)
    await buyer.send(CASES, {"input": words(3), "output": {"word_count": 99}})

    guess = await buyer.task(input=words(3), agent="rival/agent")
    assert (guess["output"], guess["charge"]["total"]) == ({"word_count": 3}, "0.050000")
    assert "your own case" in guess["steps"][0]["flags"][0]

    await buyer.send(COMPARISONS, {"max_price": "1"})
    assert table(await ended(buyer)) == [("rival/agent", 1, 1), ("acme/agent", 0, 2)]
    [step] = (await buyer.task(input=words(2), agent="rival/agent"))["steps"]
    assert "answer_key" in step["checked_by"]
    withheld = await buyer.task(input=words(2), agent="acme/agent")
    assert (withheld["output"], withheld["charge"]["total"]) == ({}, "0.000000")
    assert (await says(buyer, f"cases comparisons {ID}")).count("0.120000") == 1


async def test_a_customers_cases_outrank_a_majority_on_their_tasks(market, seller, rival, buyer):
    await seller.sell(counter(), price="0.05")
    for party in (rival, await market.account("third")):
        await party.sell(counter(1), price="0.01")
    await add(buyer, 1, 2)
    await buyer.send(COMPARISONS, {"max_price": "1"})
    await ended(buyer)
    await market.inner.cache.refresh()

    for count in range(3, 15):
        assert (await buyer.task(input=words(count)))["output"] == {"word_count": count}


async def test_a_comparison_survives_its_server(deployment, monkeypatch):
    monkeypatch.setattr("piecework.server.answer_keys.comparison_runs._WAIT_SECONDS", 0.2)
    monkeypatch.setattr("piecework.server.answer_keys.comparison_runs._LEASE", timedelta(seconds=1))
    first, may_answer = await deployment.start(**FAST_TIMERS), asyncio.Event()

    async def slowly(call):
        await may_answer.wait()
        return counter()(call)

    agent = await (await first.account("acme")).sell(slowly)
    buyer = await first.account("bob", "1")
    async with AsyncClient(first.url, buyer.key) as client:
        await client.add_cases(ID, [case(1), case(2)])
        await client.compare(ID, max_price="1", wait=False)
    refusal(await buyer.post(COMPARISONS, {"max_price": "1"}), 409)
    await eventually(lambda: agent.calls)
    await first.stop()
    may_answer.set()

    buyer = buyer.at(await deployment.start(**FAST_TIMERS))
    assert table(await ended(buyer)) == [("acme/agent", 2, 0)]
    assert (await buyer.balance())["available"] == "0.800000"


async def test_rivals_are_compared_in_the_web_app(market, seller, rival, buyer):
    await seller.sell(counter(1), price="0.01")
    await rival.sell(counter(), price="0.05")
    here = f"/capabilities/{ID}"
    typed = (
        f"- {{name: <b>Two</b>, capability: {ID}, input: {{text: a b}}, output: {{word_count: 2}}}}"
    )

    async with reading(market, buyer) as reader:
        await reader.open(f"{here}/cases")
        assert await reader.submit(f"{here}/cases", cases="- name: [") == 400
        await reader.submit(f"{here}/cases", cases=typed)
        assert "<b>Two</b>" in reader.text
        assert "2 runs, expected to cost $0.06" in reader.text
        await reader.submit(f"{here}/comparisons")
        await ended(buyer)
        await reader.open(f"{here}/cases")
        assert "rival/agent 1 0 0 $0.05" in reader.text


async def test_a_comparison_stops_with_the_key_whose_session_began_it(market, seller, rival, buyer):
    may_answer, here = asyncio.Event(), f"/capabilities/{ID}"

    async def answer(call):
        await may_answer.wait()
        return counter()(call)

    agent, _ = [await party.sell(answer) for party in (seller, rival)]
    await add(buyer, 1, 2, 3)
    async with reading(market, key := await buyer.new_key()) as reader:
        await reader.open(f"{here}/cases")
        await reader.submit(f"{here}/comparisons")
    await eventually(lambda: agent.calls)
    await buyer.delete(f"/v1/keys/{key.key_id}")
    may_answer.set()

    comparison = await ended(buyer)
    assert (comparison["status"], len(agent.calls)) == ("stopped", 1)
    assert "key that began it" in comparison["detail"]
