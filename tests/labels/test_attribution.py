"""A task's metadata: where it goes, finding tasks by it, and usage and budgets by label."""

import asyncio
import csv
import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from piecework import Agent, AsyncClient, BudgetExceeded, Context
from piecework.server.engine import task_list
from piecework_schemas import limits
from tests.cli.terminal import data, says
from tests.harness import capability, eventually, failure, never, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.gateways import a2a_client, a2a_send, mcp_client, openai_client
from tests.harness.statements import move
from tests.harness.webhooks import listen

TEXT = {"text": "one two three"}
NOON = datetime(2031, 3, 10, 12, tzinfo=UTC)


async def found(party, **query):
    """Every match, oldest first, by following the pages."""
    ids, query = [], {"limit": 2} | query
    while True:
        page = await party.read("/v1/tasks", params=query)
        ids += [task["id"] for task in page["items"]]
        if not page["next"]:
            return ids[::-1]
        query["cursor"] = page["next"]


async def put_budget(party, **budget):
    answer = await party.request("PUT", "/v1/budgets", json=budget)
    assert answer.is_success, answer.text
    return answer.json()


async def test_labels_come_in_by_every_way_and_never_reach_a_seller(market, seller, customer):
    endpoint = await seller.sell(ok(word_count=3))
    ours, theirs = await listen(customer, events=["task.completed"]), await listen(seller)
    odd = {"way": "rest", "note": '=SUM(1);=2,"x"\n\N{GRINNING FACE} secret-label', "empty": ""}

    task = await customer.task(metadata=odd)
    asked = {"capability": "text.count_words", "input": TEXT, "metadata": {"way": "quote"}}
    quote = await customer.send("/v1/quotes", asked)
    accepted = await customer.task(quote=quote["id"], metadata={"late": "yes"})
    await customer.task(goal="count words", max_price="1", metadata={"way": "goal"})
    await says(customer, "call text.count_words text=a --metadata way=cli")
    async with (
        AsyncClient(market.url, customer.key) as client,
        mcp_client(customer) as mcp,
        a2a_client(customer) as a2a,
        openai_client(customer) as openai,
    ):
        await client.want("word_count", TEXT, metadata={"way": "client"})
        await mcp.call_tool("text_count_words", TEXT, meta={"metadata": {"way": "mcp"}})
        await a2a_send(a2a, {"data": TEXT}, metadata={"metadata": {"way": "a2a"}})
        messages = [{"role": "user", "content": "a b"}]
        await openai.chat.completions.create(
            model="text.count_words", messages=messages, metadata={"way": "openai"}
        )
        ways = [each.metadata["way"] async for each in client.tasks()]

    assert ways[::-1] == ["rest", "quote", "goal", "cli", "client", "mcp", "a2a", "openai"]
    assert accepted["metadata"] == {"way": "quote", "late": "yes"}
    assert task["metadata"] == (await customer.read(f"/v1/tasks/{task['id']}"))["metadata"] == odd
    assert odd in [notice["data"]["metadata"] for notice in await ours.notices(8)]
    exported = (await customer.get("/v1/statements/wallet/current/csv")).content.decode("utf-8-sig")
    cells = {row["task_id"]: row["metadata"] for row in csv.DictReader(exported.splitlines())}
    assert (json.loads(cells[task["id"]]), cells[""], ";" in exported) == (odd, "", False)
    paths = ("attempts", f"traces/{task['id']}", "statements/earnings/current/csv", "tasks")
    seen = [(await seller.get(f"/v1/{path}")).text for path in (*paths, "entries?book=earnings")]
    assert "secret-label" not in str([seen, endpoint.requests, theirs.endpoint.requests])


async def test_bad_labels_are_refused_by_name_and_the_largest_are_kept(seller, customer):
    await seller.sell(ok(word_count=3))
    keys = range(limits.METADATA_KEYS + 1)
    for bad in ({"user": 7}, {"": "a"}, {"k" * 65: "a"}, {"a": "v" * 513}, {"a": "\0"}, ["a"]):
        answer = await customer.order(metadata=bad)
        assert (answer.status_code, "metadata" in answer.json()["detail"]) == (400, True), bad
    assert (await customer.order(metadata={str(n): "" for n in keys})).status_code == 400
    for query in ("status=done", "from=monday", "metadata.=a", "metadata.a=1&metadata.a=2"):
        assert problem(await customer.get(f"/v1/tasks?{query}")) == (400, "invalid_request")
    assert (await customer.balance())["available"] == "1.000000"

    wide = "".join(chr(0x10000 + n * 7919 % 0xF0000) for n in range(limits.METADATA_VALUE_CHARS))
    largest = {wide[n : n + limits.METADATA_KEY_CHARS]: wide for n in keys[1:]}
    await put_budget(customer, key=next(iter(largest)), value=wide, amount="1", period="day")
    assert (await customer.task(metadata=largest))["metadata"] == largest


async def test_filters_and_search_find_the_same_tasks_however_the_scan_is_cut(
    deployment, monkeypatch
):
    market = await deployment.start(clock := SetClock(NOON))
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    stranger, key = await market.account("eve", "1.00"), await customer.new_key()
    await move(customer, "Asia/Tokyo")
    await seller.sell(ok(word_count=3))
    await seller.sell(failure(), name="broken", id="text.break")
    await seller.sell(never, name="slow", id="text.wait")
    await stranger.task(metadata={"user": "ann"})
    orders = [
        (customer, {"metadata": {"user": "ann", "team": "red"}}),
        (customer, {"metadata": {"user": "bob", "team": "red"}, "input": {"text": "Die STRASSE"}}),
        (key, {"metadata": {"user": "ann", "team": "blue"}, "conversation": "talk"}),
        (customer, {"capability": "text.break", "metadata": {"user": "ann"}}),
        (customer, {"input": {"text": "long " * 9_000 + "needle"}}),
        (customer, {"capability": "text.wait", "wait": 0}),
    ]
    ids = []
    for hours, (party, order) in enumerate(orders):
        clock.set(NOON + timedelta(hours=hours, minutes=30))
        ids.append((await party.task(**order))["id"])
    await eventually(lambda: found(customer, status="executing"))
    expected = [
        ({}, range(6)),
        ({"metadata.user": "ann"}, [0, 2, 3]),
        ({"metadata.user": "ann", "metadata.team": "red"}, [0]),
        ({"metadata.user": "Ann"}, []),
        ({"metadata.user": "ann", "status": "failed"}, [3]),
        ({"status": "completed"}, [0, 1, 2, 4]),
        ({"status": "failed,executing"}, [3, 5]),
        ({"capability": "text.count_words", "metadata.team": "red"}, [0, 1]),
        ({"capability": "text.wait"}, [5]),
        ({"agent": "acme/broken"}, [3]),
        ({"key": key.key_id}, [2]),
        ({"conversation": "talk"}, [2]),
        ({"to": "2031-03-10"}, [0, 1, 2]),
        ({"from": "2031-03-11", "to": "2031-03-10T17:00:00Z"}, [3, 4]),
        ({"q": "straße BOB"}, [1]),
        ({"q": "needle"}, [4]),
        ({"q": "%"}, []),
        ({"q": ids[2]}, [2]),
    ]

    for is_cut in (False, True):
        for query, places in expected:
            assert await found(customer, **query) == [ids[n] for n in places], (query, is_cut)
        monkeypatch.setattr(task_list, "_WINDOW_TASKS", 2)
        monkeypatch.setattr(limits, "TASK_SEARCH_SECONDS", 0)
    listed = await data(customer, "tasks list -m user=ann --status failed --from 2031-03-11")
    assert [task["id"] for task in listed] == [ids[3]]
    await customer.send(f"/v1/tasks/{ids[5]}/cancel")


async def test_usage_by_label_agrees_with_the_books_and_outlives_the_payloads(
    deployment, monkeypatch
):
    market = await deployment.start(clock := SetClock(NOON))
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=3))
    await seller.sell(failure(), name="broken", id="text.break")
    own = Agent("boss", version="1.0.0", description="Hires.")

    @own.capability("text.delegate", outputs=["word_count"], price="0.20")
    async def delegate(text: str, context: Context):
        """Hires a counter."""
        return (await context.call("text.count_words", {"text": text})).output

    ann = [await customer.task(metadata={"user": "ann"}) for _ in range(2)]
    await customer.task()
    async with own.serving(market.url, customer.key):
        await customer.task(capability="text.delegate", metadata={"user": "bob"})
    failed = await customer.task(capability="text.break", metadata={"user": "cy"})
    refund = {"reason": "Goodwill", "amount": "0.04"}
    await market.operator.send(f"/v1/tasks/{ann[0]['id']}/refunds", refund)
    monkeypatch.setattr(limits, "LABEL_VALUES_PER_PAGE", 2)

    async def report():
        usage = await data(customer, "usage --label user --month 2031-03")
        rows = [*usage["items"], usage["unlabelled"]]
        return [(row["value"], row["steps"], row["net"]) for row in rows], usage["total"]

    rows, total = before = await report()
    compensation = failed["charge"]["compensation"]
    assert float(compensation) > 0
    assert rows == [
        ("ann", 2, "0.160000"),
        ("bob", 2, "0.300000"),
        ("cy", 0, f"-{compensation}"),
        (None, 1, "0.100000"),
    ]
    assert Decimal(total["net"]) == 5 - Decimal((await customer.balance())["available"])
    assert total["charged"] == (await customer.read("/v1/usage"))["total"]["total"]
    assert "0.300000" in await says(customer, "usage --label user=bob")

    clock.set(NOON + timedelta(days=70))
    await market.inner.retention.erase_old()
    expired = await customer.read(f"/v1/tasks/{ann[1]['id']}")
    assert (bool(expired["erased_at"]), expired["metadata"]) == (True, {"user": "ann"})
    assert await report() == before

    assert (await customer.send(f"/v1/tasks/{ann[1]['id']}/erase"))["metadata"] == {}
    assert await found(customer, **{"metadata.user": "ann"}) == [ann[0]["id"]]
    rows, total_now = await report()
    assert (rows[0], rows[-1], total_now) == (("ann", 1, "0.060000"), (None, 2, "0.200000"), total)


async def test_no_race_over_two_processes_overruns_any_of_a_tasks_budgets(deployment):
    market = await deployment.start(clock := SetClock(NOON))
    other = await deployment.start(clock)
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=3), capability("text.free", "0"))
    listener = await listen(customer, events=["budget.exceeded"])
    key = await customer.new_key(budget={"amount": "2", "period": "total"})
    await put_budget(customer, key="user", amount="0.25", period="day")
    own = await put_budget(customer, key="user", value="vip", amount="0.55", period="month")
    await put_budget(customer, key="team", value="red", amount="0.30", period="total")

    async def paid(*labels):
        orders = [(each, at) for each in labels for at in [market, other] * 4]
        answers = await asyncio.gather(*(key.at(at).order(metadata=each) for each, at in orders))
        assert {problem(a) for a in answers if not a.is_success} <= {(402, "budget_exceeded")}
        return Counter(a.json()["metadata"]["user"] for a in answers if a.is_success)

    assert await paid({"user": "ann"}, {"user": "vip"}) == {"ann": 2, "vip": 5}
    in_red = await paid(*({"user": name, "team": "red"} for name in ("bob", "cy")))
    assert (in_red.total(), max(in_red.values())) == (3, 2)
    sent = listener.endpoint.requests
    await eventually(
        lambda: {"user": "ann"} in [json.loads(b)["data"]["metadata"] for _, b in sent]
    )
    lifted = {"key": "user", "amount": "9", "period": "day"}
    assert problem(await key.request("PUT", "/v1/budgets", json=lifted)) == (403, "forbidden")
    assert problem(await key.delete(f"/v1/budgets/{own['id']}")) == (403, "forbidden")

    async with AsyncClient(other.url, customer.key) as client:
        with pytest.raises(BudgetExceeded, match=r'0.050000 .* "user" = "ann".*2031-03-11T00:00'):
            await client.call("text.count_words", TEXT, metadata={"user": "ann"})
        raised = await client.set_budget("user", "ann", amount="0.30", period="day")
        assert (str(raised.standing.spent), str(raised.standing.left)) == ("0.200000", "0.100000")
        assert await paid({"user": "ann"}) == {"ann": 1}
        await client.set_budget("user", "ann", amount="0.10", period="day")
        assert await paid({"user": "ann"}) == {}
        await client.call("text.free", TEXT, metadata={"user": "ann"})
        await client.delete_budget(raised.id)

    clock.set(NOON + timedelta(days=1))
    assert await paid({"user": "ann"}, {"user": "vip"}) == {"ann": 2}
    (default,) = await data(customer, "budgets list user=ann")
    assert (default["value"], default["standing"]["left"]) == (None, "0.050000")
