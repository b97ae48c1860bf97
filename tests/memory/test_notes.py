from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import func, select

from piecework.server.db.tables.tasks import experiences
from piecework_schemas import limits
from tests.harness.endpoints import ok
from tests.harness.files import LaterClock, granted
from tests.harness.instances import raw_instance
from tests.harness.markets import Party
from tests.harness.memory import CHAT, Rememberer, kept


async def test_an_agent_recalls_only_its_own_notes_on_this_customer(
    market, seller, rival, customer
):
    mine, theirs = await Rememberer.sold_by(seller), await Rememberer.sold_by(rival)
    bob = await market.account("bob", credit="1.00")
    await theirs.remember(customer, "The rival ships by air.")
    await mine.remember(bob, "Bob ships by rail.")
    task = await mine.remember(customer, "Alice ships by sea.", conversation="chat")

    (note,) = (await mine.granted(market).send("/v1/recall", {"query": "shipping"}))["items"]

    assert (note["text"], note["kind"]) == ("Alice ships by sea.", "decision")
    assert (note["task_id"], note["conversation"]) == (task["id"], "chat")
    assert await theirs.recall(market, "shipping") == ["The rival ships by air."]
    assert {text for _, _, text in await kept(bob)} == {"Bob ships by rail.", "reply: Noted."}
    assert await kept(seller) == set()


async def test_recall_needs_a_live_grant_for_memory_and_a_sound_query(market, seller, customer):
    agent = await Rememberer.sold_by(seller)
    await agent.remember(customer)
    holder, grants = agent.granted(market), market.inner.grants
    grant = grants.check(holder.key, datetime.now(UTC))
    for_files = Party(market, None, grants.issue(replace(grant, may_recall=False)))
    expired = Party(market, None, grants.issue(replace(grant, expires_at=datetime.now(UTC))))

    for party, status in ((seller, 403), (for_files, 403), (expired, 401), (market.stranger, 401)):
        assert (await party.post("/v1/recall", {"query": "a"})).status_code == status
    for body in ({}, {"query": ""}, {"query": "a" * 2001}, {"query": "a", "limit": 21}):
        assert (await holder.post("/v1/recall", body)).status_code == 400
    assert (await holder.get("/v1/memory/notes")).status_code == 401


async def test_a_grant_does_not_run_out_while_its_step_waits_for_an_instance(deployment):
    market = await deployment.start(clock := LaterClock(), capacity_wait_seconds=30)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    each = {"capability": "text.count_words", "for_each": "input.texts", "bind": {"text": "item"}}
    async with raw_instance(seller, capacity=1, memory=True, timeout_seconds=60) as instance:
        task = await customer.task(wait=0, workflow=[each], input={"texts": ["a", "b"]})
        for _ in range(2):
            assignment, reply_subject = await instance.take()
            recalled = await granted(market, assignment).post("/v1/recall", {"query": "a"})
            assert recalled.status_code == 200
            clock.ahead += timedelta(seconds=100)
            await instance.send(reply_subject, ok(word_count=1))
        assert (await customer.wait_for(task))["status"] == "completed"


async def test_the_signs_in_a_languages_name_count(market, seller, customer):
    agent = await Rememberer.sold_by(seller)
    notes = ["Writes C++ at work.", "Writes C# at home."]
    await agent.remember(customer, *notes)
    assert [(await agent.recall(market, name))[0] for name in ("C++", "C#")] == notes


async def test_words_find_notes_in_any_script_and_stay_text(market, seller, customer):
    agent = await Rememberer.sold_by(seller)
    odd = "O'Brien \\ said\x00: a & !b | (c:*) 😀"
    notes = [
        "Orders are paid by invoice.",
        "Orders go to the Hamburg warehouse.",
        "Orders over 500 need approval, as did PO-7731.",
        "客户只喝绿茶，不要咖啡",
        "发票寄到上海的办公室",
        "Счёт отправлять в Берлин",
        odd,
        "\ufdfa" * limits.NOTE_CHARS,
        "z" * limits.NOTE_CHARS,
    ]
    await agent.remember(customer, *notes)

    for query, best in {
        "Which warehouses take the order?": notes[1],
        "po-7731": notes[2],
        "发票应该寄到哪里": notes[4],
        "茶": notes[3],
        "БЕРЛИН": notes[5],
        odd: odd,
    }.items():
        assert await agent.recall(market, query, limit=1) == [best]
    assert len(await agent.recall(market, "orders")) == 3
    for query in ("the", "' | \\ &", "\x00", "submarine"):
        assert await agent.recall(market, query) == []


async def test_only_decisions_and_final_results_that_were_paid_for_are_kept(
    seller, rival, customer
):
    agent, forgetful = (
        await Rememberer.sold_by(seller),
        await Rememberer.sold_by(rival, memory=False),
    )
    await forgetful.remember(customer, "Not declared.")
    await agent.remember(customer, "Not verified.", reply="")
    assert await kept(customer) == set()

    agent.endpoint.answer = ok(reply="On the way.") | {"remember": ["Decided."]}
    last = {"id": "reply.sum", "inputs": ["reply"], "outputs": ["summary", "word_count"]}
    await seller.sell(ok(summary="s" * 99_999, word_count=7), name="last", memory=True, **last)
    steps = [{"capability": CHAT["id"], "agent": agent.name}, {"capability": "reply.sum"}]
    await customer.task(workflow=steps, input={"message": "Hello"})

    decision, (keeper, kind, text) = sorted(await kept(customer))
    assert decision == ("acme/agent", "decision", "Decided.")
    assert (keeper, kind, text[:12]) == ("acme/last", "result", "summary: sss")
    assert text.endswith("\nword_count: 7")
    assert len(text) <= limits.NOTE_CHARS


async def test_the_oldest_notes_go_and_a_repeated_one_is_new_again(seller, customer, monkeypatch):
    monkeypatch.setattr(limits, "NOTES_PER_CUSTOMER_AND_LISTING", 4)
    agent = await Rememberer.sold_by(seller)
    for notes in (["a"], ["b"], ["c"], ["a", "a"], ["d"]):
        await agent.remember(customer, *notes)

    first = await customer.read("/v1/memory/notes?limit=3")
    rest = await customer.read(f"/v1/memory/notes?cursor={first['next']}")
    texts = [note["text"] for note in first["items"] + rest["items"]]
    assert sorted(texts) == ["a", "c", "d", "reply: Noted."]


async def test_a_customer_erases_their_own_memory_and_nobody_elses(market, seller, rival, customer):
    mine, theirs = await Rememberer.sold_by(seller), await Rememberer.sold_by(rival)
    bob, odd = await market.account("bob", credit="1.00"), "a/../b?c=茶"
    for party in (bob, customer):
        await party.task(want=["reply"], input={"message": "Hello"}, agent=mine.name)
        await theirs.remember(party, "Theirs.", conversation="other")
        await mine.remember(party, "In passing.", conversation=odd)
        await mine.remember(party, "For good.", conversation="lasting")
    bobs = await kept(bob)

    async def left():
        items = (await customer.read("/v1/memory/conversations"))["items"]
        decisions = {text for _, kind, text in await kept(customer) if kind == "decision"}
        return {item["name"] for item in items} | decisions

    async def erase(path, party=customer, **params):
        return (await party.request("DELETE", f"/v1/memory{path}", params=params)).status_code

    reader, buyer = [await customer.new_key(scopes=[scope]) for scope in ("read", "buy")]
    assert await erase("/conversations", reader, name=odd) == await erase("", buyer) == 403
    assert await erase("/conversations", seller, name=odd) == 404
    assert await erase("/agents/no/one") == 204
    assert await erase("/conversations") == 400

    assert await erase("/conversations", buyer, name=odd) == 204
    assert await left() == {"other", "Theirs.", "lasting", "For good."}
    assert await erase("/agents/acme/agent") == 204
    assert await left() == {"other", "Theirs."}
    assert await mine.recall(market, "good") == []
    assert await erase("") == 204
    assert await left() == await kept(customer) == set()

    assert await kept(bob) == bobs
    assert len((await bob.read("/v1/memory/conversations"))["items"]) == 3
    async with market.inner.database.connection() as connection:
        assert await connection.scalar(select(func.count()).select_from(experiences)) == 1


async def test_the_planner_recalls_only_this_customers_goals_that_were_met(
    market, seller, customer
):
    agent = await seller.sell(ok(word_count=3), description="Counts the words in a text.")
    bob = await market.account("bob", credit="1.00")
    await customer.task(goal="Count the words in my essay", max_price="0.20")
    await bob.task(goal="Count the words in my diary", max_price="0.20")
    await customer.task()
    agent.answer = ok(word_count=-1)
    await customer.task(goal="Count the words in my poem", max_price="0.20")

    met = "Count the words in my essay => text.count_words"
    assert await kept(customer) == {(None, "goal", met)}
    alice = await market.inner.authenticator.authenticate(customer.key)
    assert await market.inner.notes.like_goals(alice.account_id, "counting words", 3) == [met]
