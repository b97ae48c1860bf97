"""A conversation's turns run in order, and a reply goes only to what it was written for."""

import asyncio

import asyncpg
import openai
import pytest
from a2a.utils.errors import A2AError

from piecework import Agent, Context
from piecework.server.memory.turns import _key
from tests.cli.terminal import says
from tests.db.revisions import set_up_at
from tests.harness import FAST_TIMERS, eventually, ok, problem
from tests.harness.browsers import reading
from tests.harness.gateways import a2a_client, a2a_send, mcp_client, openai_client
from tests.harness.memory import CHAT


class ShoppingList:
    """Adds each message to its state. It answers only while `is_open` is set."""

    def __init__(self):
        self.is_open = asyncio.Event()
        self.is_open.set()

    async def __call__(self, call):
        await self.is_open.wait()
        await asyncio.sleep(0.02)
        items = [*(call.get("state") or []), call["input"]["message"]]
        return ok(reply=" ".join(items)) | {"state": items}


def turn(message, conversation="list"):
    return {"capability": CHAT["id"], "input": {"message": message}, "conversation": conversation}


async def items(customer):
    return (await customer.task(**turn("end")))["output"]["reply"].split()[:-1]


async def test_turns_at_once_on_two_servers_all_count(deployment, market, seller, rival, customer):
    """The first turns are planned before the conversation has a listing, and keep to one."""
    for party in (seller, rival):
        await party.sell(ShoppingList(), **CHAT)
    servers, wanted = [market, await deployment.start()], [f"item{n}" for n in range(12)]

    tasks = await asyncio.gather(
        *(customer.at(servers[n % 2]).task(**turn(item)) for n, item in enumerate(wanted))
    )

    assert len({task["steps"][0]["agent"] for task in tasks}) == 1
    assert sorted(await items(customer)) == sorted(wanted)


async def test_turns_keep_their_order_across_a_crash(deployment, market, seller, customer):
    endpoint = await seller.sell(agent := ShoppingList(), **CHAT, timeout_seconds=60)
    doomed = await deployment.spawn(**FAST_TIMERS)
    agent.is_open.clear()
    first = await customer.at(doomed).task(**turn("milk"), wait=0.01)
    await eventually(lambda: endpoint.calls)
    dropped, second = [await customer.task(**turn(item), wait=0) for item in ("tea", "eggs")]
    cancelled = await customer.send(f"/v1/tasks/{dropped['id']}/cancel")
    late = await customer.task(**turn("jam"), deadline_seconds=0.2)

    doomed.process.kill()
    await doomed.process.wait()
    agent.is_open.set()

    assert (await customer.wait_for(second))["output"] == {"reply": "milk eggs"}
    assert (await customer.wait_for(first))["output"] == {"reply": "milk"}
    for task, status in ((cancelled, "cancelled"), (late, "failed")):
        assert (task["status"], task["charge"]["total"]) == (status, "0.000000")


async def test_turns_through_every_gateway_share_the_order(seller, customer):
    await seller.sell(ShoppingList(), **CHAT)
    chat = {"model": CHAT["id"], "messages": [{"role": "user", "content": "openai"}]}
    async with (
        a2a_client(customer) as a2a,
        mcp_client(customer) as mcp,
        openai_client(customer) as completions,
    ):
        await asyncio.gather(
            a2a_send(a2a, {"text": "a2a"}, contextId="list"),
            mcp.call_tool("shop_talk", {"message": "mcp"}, meta={"conversation": "list"}),
            completions.chat.completions.create(**chat, extra_body={"conversation": "list"}),
            customer.task(**turn("api")),
        )
    assert sorted(await items(customer)) == ["a2a", "api", "mcp", "openai"]


async def test_steps_of_one_turn_do_not_overwrite_each_other(seller, customer):
    await seller.sell(ShoppingList(), **CHAT)
    steps = [{"capability": CHAT["id"], "input": {"message": item}} for item in ("milk", "eggs")]
    await customer.task(workflow=steps, input={}, conversation="list")
    assert sorted(await items(customer)) == ["eggs", "milk"]


async def test_a_hire_does_not_wait_for_the_turn_that_hired_it(market, seller, rival):
    await rival.sell(ShoppingList(), **CHAT)
    await market.operator.send("/v1/accounts/acme/credits", {"amount": "1", "reason": "To hire"})
    agent = Agent("relay", version="1.0.0", description="Passes messages on.")

    @agent.capability("relay.chat", outputs=["reply"], price="0.10")
    async def relay(message: str, context: Context):
        """Passes a message on."""
        hired = await context.call(CHAT["id"], {"message": message}, conversation="list")
        return hired.output

    async with agent.serving(market.url, seller.key):
        task = await seller.task(**turn("milk") | {"capability": "relay.chat"})
    assert task["output"] == {"reply": "milk"}


async def test_a_hirers_customers_do_not_share_a_conversation(market, seller, rival, customer):
    await rival.sell(ShoppingList(), **CHAT)
    await market.operator.send("/v1/accounts/acme/credits", {"amount": "1", "reason": "To hire"})
    bob, agent = await market.account("bob", "1"), Agent("relay", version="1", description="R.")

    @agent.capability("relay.chat", outputs=["reply"], price="0.10")
    async def relay(message: str, context: Context):
        """Passes a message on."""
        options = {"conversation": context.conversation}
        return (await context.call(CHAT["id"], {"message": message}, **options)).output

    async def say(party, message):
        return (await party.task(**turn(message) | {"capability": "relay.chat"}))["output"]["reply"]

    async with agent.serving(market.url, seller.key):
        await say(customer, "milk")
        assert await say(bob, "eggs") == "eggs"
        reply = await say(customer, "tea")
    assert ("milk" in reply, "eggs" in reply) == (True, False)


async def test_only_one_reply_to_the_last_turn_runs(deployment, market, seller, customer):
    endpoint = await seller.sell(ShoppingList(), **CHAT)
    other = await deployment.start()
    camry, foreign = await customer.task(**turn("Camry")), await customer.task(**turn("a", "b"))

    replies = await asyncio.gather(
        *(
            customer.at(server).order(**turn("BMW"), after=camry["id"], key=str(n))
            for n, server in enumerate([market, other] * 3)
        )
    )

    assert sorted(reply.status_code for reply in replies) == [201] + [409] * 5
    [(key, bmw)] = [(str(n), reply.json()) for n, reply in enumerate(replies) if reply.is_success]
    assert await customer.task(**turn("BMW"), after=camry["id"], key=key) == bmw
    assert problem(await customer.order(**turn("yes"), after=foreign["id"]))[0] == 400
    line = f"call {CHAT['id']} message=yes --conversation list --after {camry['id']}"
    assert "not the last" in await says(customer, line, exits=1)

    quote = await customer.send("/v1/quotes", turn("yes") | {"after": bmw["id"]})
    await customer.task(**turn("Audi"))
    assert problem(await customer.order(quote=quote["id"])) == (409, "conflict")
    assert [call["input"]["message"] for call in endpoint.calls] == ["Camry", "a", "BMW", "Audi"]


async def test_a_reply_on_an_earlier_turns_page_is_refused(market, seller, customer):
    endpoint = await seller.sell(ShoppingList(), **CHAT)
    path = f"/tasks/{(await customer.task(**turn('Camry')))['id']}"
    async with reading(market, customer) as page:
        await page.open(path)
        bmw = await customer.task(**turn("BMW"))

        assert await page.submit(f"{path}/next", message="yes") == 409
        assert "not the last" in page.text
        assert page.html.css_first(f'#chat a[href="/tasks/{bmw["id"]}"]')
        await page.open(path := f"/tasks/{bmw['id']}")
        assert await page.submit(f"{path}/next", message="yes") == 200
    await eventually(lambda: len(endpoint.calls) == 3)
    assert endpoint.calls[-1]["state"] == ["Camry", "BMW"]


async def test_a_reply_to_an_earlier_question_is_refused(market, seller, customer):
    def ask_twice(call):
        questions = ["The Camry?", "The BMW?"][len(call.get("replies", ())) :]
        return (
            {"status": "input_required", "question": questions[0]} if questions else ok(reply="A")
        )

    endpoint = await seller.sell(ask_twice, **CHAT)
    task = await customer.task(**turn("A car"))
    path, [camry] = f"/tasks/{task['id']}", task["questions"]
    async with reading(market, customer) as page:
        await page.open(path)
        await customer.send(f"/v1{path}/reply", {"message": "no", "question": camry["id"]})
        await customer.wait_for(task)

        action = f"{path}/steps/{task['steps'][0]['id']}/reply"
        assert await page.submit(action, message="yes") == 409
        assert "The BMW?" in page.text
    line = f"tasks reply {task['id']} yes --question {camry['id']}"
    assert "not open" in await says(customer, line, exits=1)
    async with mcp_client(customer) as mcp, openai_client(customer) as completions:
        late = {"task": task["id"], "message": "yes", "question": camry["id"]}
        assert "not open" in (await mcp.call_tool("Piecework_reply", late)).content[0].text
        with pytest.raises(openai.ConflictError, match="not open"):
            await completions.chat.completions.create(
                model=CHAT["id"],
                messages=[{"role": "user", "content": "yes"}],
                extra_body={"reply_to": task["id"], "question_id": camry["id"]},
            )
    assert len(endpoint.calls) == 2


async def test_a2a_refuses_replies_to_earlier_turns_and_questions(seller, customer):
    endpoint = await seller.sell(ShoppingList(), **CHAT)
    camry, _ = [await customer.task(**turn(car)) for car in ("Camry", "BMW")]
    endpoint.answer = {"status": "input_required", "question": "Sure?"}
    async with a2a_client(customer) as a2a:
        with pytest.raises(A2AError, match="not the last"):
            await a2a_send(a2a, {"text": "yes"}, contextId="list", metadata={"after": camry["id"]})
        [asked] = await a2a_send(a2a, {"text": "Buy"}, contextId="list")
        late = {"taskId": asked["task"]["id"], "metadata": {"question_id": "an earlier one"}}
        with pytest.raises(A2AError, match="not open"):
            await a2a_send(a2a, {"text": "yes"}, **late)
    assert len(endpoint.calls) == 3


async def test_the_migration_numbers_stored_turns(new_database):
    async with new_database("template0") as url:
        await set_up_at(url, "0023")
        sql = await asyncpg.connect(url)
        orders = [
            b'{"request":{"conversation":"a\\u00e9"}}',
            b'{"request":{"input":{"conversation":1}}}',
        ]
        for number, order in enumerate([*orders, None, orders[0]]):
            await sql.execute(
                """INSERT INTO tasks (id, account_id, key_id, trace_id, status, revision, "order",
                   state, created_at) VALUES ($1, 'a', 'k', $1, 'completed', 0, $2, '', now())""",
                f"task_{number}",
                order,
            )
        await set_up_at(url, "0024")
        rows = await sql.fetch("SELECT conversation, turn FROM tasks ORDER BY id")
        await sql.close()
    key = _key("aé", 0)
    assert list(map(tuple, rows)) == [(key, 1), (None, None), (None, None), (key, 2)]
