import asyncio
import json

import pytest
from a2a.types import Part
from aiohttp import web
from starlette.responses import Response
from starlette.routing import Route

from tests.harness.endpoints import failure, ok
from tests.harness.files import download, upload
from tests.harness.markets import capability, manifest
from tests.harness.protocols import SECRET_KEY, a2a_agent, data_part, ids_of, imported, said
from tests.harness.waiting import eventually

CARD = {
    "name": "Echo",
    "description": "Echoes.",
    "skills": [{"id": "echo", "description": "Echo."}],
}
CHAT = {
    "inputs": ["message"],
    "outputs": ["reply"],
    "mapping": {"message": "$text", "reply": "$text"},
}


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key=SECRET_KEY)


async def publish(seller, url, name="agent", runtime=None, **keys):
    runtime = {"kind": "a2a", "url": url, **(runtime or {})}
    await seller.send("/v1/agents", manifest(capability(**keys), name=name, runtime=runtime))


async def count(context, task):
    await task.start_work()
    await asyncio.sleep(0.05)
    await task.add_artifact(
        [data_part(word_count=len(context.message.parts[0].data.struct_value["text"].split()))]
    )
    await task.complete()


async def test_a_task_that_ends_with_only_data_is_paid_in_every_version_and_binding(
    seller, customer
):
    async with a2a_agent(count) as agent:
        for protocol in ("1.0", "0.3"):
            for binding in ("jsonrpc", "rest"):
                name = f"{binding}-{protocol[0]}"
                await publish(seller, agent.url, name, {"protocol": protocol, "binding": binding})
                task = await customer.task(agent=f"acme/{name}")
                assert task["output"] == {"word_count": 3}, task
                assert type(task["output"]["word_count"]) is int
                assert task["charge"]["total"] == "0.100000"
    assert {"SendMessage", "GetTask", "message/send", "tasks/get"} <= set(agent.methods)
    assert {headers["piecework-hops"] for headers in agent.headers} == {"1"}


async def test_the_publishers_address_is_called_whatever_the_card_says(seller, customer):
    async def echo(context, task):
        await task.add_artifact([Part(text="You said: "), Part(text=context.get_user_input())])
        await task.complete()

    async with a2a_agent(echo) as decoy:
        cards = {"empty": ("", "agent.json"), "local": (decoy.url, "agent-card.json")}
        for name, (url, path) in cards.items():
            async with a2a_agent(echo, CARD | {"url": url}, f"/.well-known/{path}") as agent:
                draft = await imported(seller, "a2a", agent.url, name=name)
                task = await customer.task(
                    capability=ids_of(draft)["echo"], agent=f"acme/{name}", input={"message": "hi"}
                )
            assert task["output"] == {"reply": "You said: hi"}
    assert decoy.headers == []


async def test_a_reply_continues_the_same_task_from_another_process(
    deployment, market, seller, customer
):
    heard = []

    async def ask(context, task):
        heard.append((context.task_id, context.get_user_input()))
        if len(heard) < 3:
            await task.requires_input(said(task, f"Question {len(heard)}?"))
        else:
            await task.complete(said(task, "Booked."))

    async with a2a_agent(ask) as agent:
        await publish(seller, agent.url, id="trip.book", **CHAT)
        task = await customer.task(capability="trip.book", input={"message": "Book it"})
        assert [question["text"] for question in task["questions"]] == ["Question 1?"]
        assert heard[0][0] not in json.dumps(task)
        elsewhere = customer.at(await deployment.start(secret_key=SECRET_KEY))
        await market.stop()
        for words in ("Paris", "Monday"):
            path, wait = f"/v1/tasks/{task['id']}/reply", {"Prefer": "wait=60"}
            task = await elsewhere.send(path, {"message": words}, headers=wait)
    assert task["output"] == {"reply": "Booked."}
    assert heard == [(heard[0][0], words) for words in ("Book it", "Paris", "Monday")]
    assert agent.cancelled == []


async def test_the_agent_hears_of_a_cancellation_a_time_out_and_a_dropped_question(
    seller, customer
):
    async def linger(context, task):
        if context.get_user_input() == "ask":
            return await task.requires_input(said(task, "Well?"))
        await task.start_work()
        return await asyncio.Event().wait()

    async with a2a_agent(linger) as agent:
        await publish(seller, agent.url, id="long.job", **CHAT)
        await publish(seller, agent.url, "hasty", id="short.job", timeout_seconds=1, **CHAT)
        working = await customer.task(capability="long.job", input={"message": "work"}, wait=0)
        await eventually(lambda: "GetTask" in agent.methods)
        asking = await customer.task(capability="long.job", input={"message": "ask"})
        for task in (working, asking):
            await customer.send(f"/v1/tasks/{task['id']}/cancel")
        late = await customer.task(capability="short.job", input={"message": "work"})
        assert late["error"]["code"] == "timeout"
        await eventually(lambda: len(set(agent.cancelled)) == 3)


async def test_files_pass_both_ways(seller, customer):
    async def shout(context, task):
        (given,) = context.message.parts
        loud = Part(raw=given.raw.upper(), filename=f"../{given.filename}", media_type="odd")
        await task.add_artifact([loud, Part(url=f"{agent.url}/chart.png")])
        await task.complete()

    chart = Route("/chart.png", lambda _: Response(b"PNG", media_type="image/png"))
    async with a2a_agent(shout, more_routes=[chart]) as agent:
        fields = {"inputs": ["document_file"], "outputs": ["attachment_files"]}
        await publish(
            seller, agent.url, id="shout", mapping={"attachment_files": "$files"}, **fields
        )
        given = {"document_file": await upload(customer, b"quiet")}
        task = await customer.task(capability="shout", input=given)
    made = task["output"]["attachment_files"]
    assert [await download(customer, id) for id in made] == [b"QUIET", b"PNG"]
    files = [await customer.read(f"/v1/files/{id}") for id in made]
    assert [(file["name"], file["media_type"]) for file in files] == [
        ("notes.txt", "application/octet-stream"),
        ("chart.png", "image/png"),
    ]


async def test_a_web_page_in_place_of_a_linked_file_is_not_paid_for(seller, customer):
    async def link(_, task):
        await task.add_artifact([Part(url=f"{agent.url}/chart.png")])
        await task.complete()

    page = Route("/chart.png", lambda _: Response("<html>Sign in", media_type="text/html"))
    async with a2a_agent(link, more_routes=[page]) as agent:
        fields = {"inputs": ["message"], "outputs": ["image_file"]}
        mapping = {"message": "$text", "image_file": "$file"}
        await publish(seller, agent.url, id="draw", mapping=mapping, **fields)
        task = await customer.task(capability="draw", input={"message": "A chart."})
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
    assert "a web page came" in str(task)


async def test_a_conversation_keeps_its_context(seller, customer):
    async def tell_context(context, task):
        await task.complete(said(task, context.context_id))

    async with a2a_agent(tell_context) as agent:
        await publish(seller, agent.url, id="chat", **CHAT)
        first, again, other = [
            (await customer.task(capability="chat", input={"message": "hi"}, conversation=name))[
                "output"
            ]
            for name in ("one", "one", "two")
        ]
    assert first == again != other


async def test_neither_the_credential_nor_the_endpoint_comes_back(seller, customer, sql, caplog):
    secret = "sk-a/secret+key"

    async def blab(context, task):
        words = said(task, f"{agent.headers[-1]['authorization']} at {agent.url}/inside")
        await (task.failed if context.get_user_input() == "fail" else task.complete)(words)

    caplog.set_level("DEBUG", "httpx")
    async with a2a_agent(blab, CARD) as agent:
        echo = ids_of(await imported(seller, "a2a", agent.url, secret))["echo"]
        failed = await customer.task(capability=echo, input={"message": "fail"})
        paid = await customer.task(capability=echo, input={"message": "hi"})
    assert agent.headers[-1]["authorization"] == f"Bearer {secret}"
    assert "task_failed: Bearer [hidden] at [hidden]" in failed["error"]["detail"]
    assert failed["charge"]["total"] == "0.000000"
    assert paid["output"]["reply"].startswith("Bearer [hidden] at")
    stored = await sql.fetchval("SELECT string_agg(stored::text, '') FROM full_attempts AS stored")
    assert secret not in stored
    assert secret.encode().hex() not in stored
    assert agent.url not in caplog.text


def rpc(**keys):
    return {"jsonrpc": "2.0", "id": 1, **keys}


async def test_odd_answers_are_free_and_show_their_cause(market, seller, customer):
    ended = {"id": "t", "status": {"state": "TASK_STATE_REJECTED"}}
    answers = {
        "invalid_input: No such city": rpc(error={"code": -32602, "message": "No such city"}),
        "HTTP 401": lambda _: web.Response(status=401),
        "would not take": rpc(result={"task": ended}),
        "not in A2A's format": rpc(result={}),
        "could not be understood": rpc(result={"task": {"id": ["?"]}}),
        "over 100,000 JSON values": rpc(result={"message": {"parts": [{"data": [0] * 100_001}]}}),
        "answer is not JSON": b"<html>",
    }
    for number, (cause, answer) in enumerate(answers.items()):
        await publish(seller, (endpoint := market.host(answer)).url, f"odd-{number}")
        task = await customer.task(agent=f"acme/odd-{number}")
        assert cause in task["error"]["detail"]
        assert (task["charge"]["total"], len(endpoint.calls)) == ("0.000000", 1)


@pytest.mark.parametrize(
    "words", ['{"word_count": 9007199254740993}', '```json\n{"word_count": 3}\n```']
)
async def test_an_older_agent_is_asked_again_and_may_answer_in_json_text(
    market, seller, customer, words
):
    def answer(call):
        if call["method"] != "message/send":
            return rpc(error={"code": -32601, "message": "Method not found"})
        parts = [{"kind": "text", "text": words}]
        return rpc(result={"kind": "message", "messageId": "m", "role": "agent", "parts": parts})

    await publish(seller, market.host(answer).url)
    assert str((await customer.task())["output"]["word_count"]) in words


async def test_a_rival_hears_the_reply_but_not_the_continuation(seller, rival, customer):
    heard = []

    def answer(call):
        heard.append(call.get("replies"))
        asking = {"status": "input_required", "question": "Which?", "continuation": "mine"}
        return (asking, failure(), ok(word_count=3))[len(heard) - 1]

    for each in (seller, rival):
        await each.sell(answer)
    task = await customer.task(trials=False)
    path, wait = f"/v1/tasks/{task['id']}/reply", {"Prefer": "wait=60"}
    assert (await customer.send(path, {"message": "That"}, headers=wait))["status"] == "completed"
    reply = {"question": "Which?", "message": "That"}
    assert heard == [None, [reply | {"continuation": "mine"}], [reply]]
