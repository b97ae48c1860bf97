"""Listings as A2A agents."""

import asyncio
import json
from base64 import b64decode, b64encode

import pytest
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from tests.harness import capability, eventually, manifest, never, ok
from tests.harness.files import download, granted, listed, upload
from tests.harness.gateways import CHAT, a2a_client, a2a_send, ask_for_a_limit, count_words, spent

AGENT = "/a2a/acme/agent"
CARD = "/.well-known/agent-card.json"
TEXT = {"text": "one two three"}


async def task_for(client, *parts, **message):
    [event] = await a2a_send(client, *parts, **message)
    return event["task"]


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def output(task):
    [data] = [part["data"] for part in task["artifacts"][0]["parts"] if "data" in part]
    return data


async def test_the_official_client_makes_paid_calls_with_text_and_data(seller, customer):
    summarise = capability("text.summarise", inputs=["text", "max_words"], outputs=["summary"])
    endpoint = await seller.sell(ok(word_count=3, summary="In short."), summarise)

    async with a2a_client(customer) as client:
        counted = await task_for(client, TEXT, messageId="first")
        assert await task_for(client, TEXT, messageId="first") == counted
        summed = await task_for(client, TEXT, {"data": {"max_words": 2}}, messageId="first")
        with pytest.raises(errors.InvalidParamsError, match="cannot carry"):
            await task_for(client, TEXT, {"data": {"max_words": 2**53 + 1}})
        exact = {"text": json.dumps({"max_words": 2**53 + 1}), "mediaType": "application/json"}
        await task_for(client, TEXT, exact, metadata={"skill": "text.summarise"})
        with pytest.raises(errors.InvalidParamsError, match="Name the skill"):
            await task_for(client, {"data": {"summary": "?"}})
        with pytest.raises(errors.InvalidRequestError, match="max_price"):
            await task_for(client, TEXT, metadata={"max_price": "0.01"})
        endpoint.answer = ok(word_count="LEAKED")
        failed = await task_for(client, TEXT)
        assert await spent(customer) == 0.30
        endpoint.answer = ok(word_count=2**53 + 1)
        [huge] = (await task_for(client, TEXT))["artifacts"][0]["parts"]

    assert (state(counted), output(counted)) == ("COMPLETED", {"word_count": 3})
    assert counted["metadata"]["receipt"]["charge"]["total"] == "0.100000"
    assert summed["artifacts"][0]["parts"][0]["text"] == "In short."
    assert [repr(call["input"]["max_words"]) for call in endpoint.calls[1:3]] == [
        "2",
        "9007199254740993",
    ]
    assert (state(failed), "artifacts" in failed) == ("FAILED", False)
    assert "LEAKED" not in json.dumps(failed)
    assert json.loads(huge["text"]) == {"word_count": 2**53 + 1}


async def test_a_client_of_version_0_3_reads_the_card_and_pays(market, seller, customer):
    await seller.sell(count_words)

    async def rpc(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await customer.post(card["url"], body)

    def message(id, part):
        return {"kind": "message", "messageId": id, "role": "user", "parts": [part]}

    card = await market.stranger.read(AGENT + CARD)
    sent = await rpc("message/send", message=message("1", {"kind": "data", "data": TEXT}))
    streamed = await rpc("message/stream", message=message("2", {"kind": "text", "text": "a b"}))

    assert (card["protocolVersion"], card["security"]) == ("0.3", [{"key": []}])
    assert card["securitySchemes"]["key"]["scheme"] == "bearer"
    task = sent.json()["result"]
    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    assert output(task) == {"word_count": 3}
    assert (await rpc("tasks/get", id=task["id"])).json()["result"] == task
    assert (await rpc("tasks/cancel", id=task["id"])).json()["error"]["code"] == -32002
    lines = [line for line in streamed.text.splitlines() if line.startswith("data:")]
    *_, artifact, last = [json.loads(line[5:])["result"] for line in lines]
    assert artifact["artifact"]["parts"][0]["data"] == {"word_count": 2}
    assert (last["status"]["state"], last["final"]) == ("completed", True)
    assert await spent(customer) == 0.20


async def test_a_card_has_typed_skills_and_keeps_to_visibility(deployment):
    market = await deployment.start(public_url="https://market.test/")
    seller, outsider = await market.account("acme"), await market.account("mallory")
    await seller.sell(count_words)
    await seller.send("/v1/agents", manifest(name="secret", visibility="private"))

    response = await market.stranger.get(AGENT + CARD)

    card = response.json()
    assert [(each["url"], each["protocolVersion"]) for each in card["supportedInterfaces"]] == [
        (f"https://market.test{AGENT}", "1.0"),
        (f"https://market.test{AGENT}", "0.3"),
    ]
    [skill], [extension] = card["skills"], card["capabilities"]["extensions"]
    schemas = extension["params"]["skills"][skill["id"]]
    assert repr(schemas["inputSchema"]["properties"]["text"]["maxLength"]) == "4000000"
    assert schemas["outputSchema"]["required"] == ["word_count"]
    assert schemas["price"]["base"] == "0.100000"
    known = {"If-None-Match": response.headers["ETag"]}
    assert (await market.stranger.get(AGENT + CARD, headers=known)).status_code == 304
    readers = (market.stranger, outsider, seller)
    statuses = [(await each.get(f"/a2a/acme/secret{CARD}")).status_code for each in readers]
    assert statuses == [404, 404, 200]
    assert (await outsider.post("/a2a/acme/secret", {})).status_code == 404


async def test_any_process_carries_a_task_on(deployment, seller, rival, customer):
    endpoint = await seller.sell(ask_for_a_limit)
    await seller.sell(count_words, name="other")
    elsewhere = customer.at(await deployment.start())

    async with a2a_client(customer, streaming=True) as here, a2a_client(elsewhere) as there:
        first, *_, last = await a2a_send(here, TEXT)
        task = first["task"]
        question, schema = last["statusUpdate"]["status"]["message"]["parts"]
        assert (state(last["statusUpdate"]), question["text"]) == ("INPUT_REQUIRED", "How many?")
        assert schema["data"]["inputSchema"]["required"] == ["max_words"]

        updates = here.subscribe(SubscribeToTaskRequest(id=task["id"]))
        assert (await anext(updates)).task.context_id == task["contextId"]
        done = await task_for(there, {"data": {"max_words": 2}}, taskId=task["id"])
        *_, artifact, ending = [MessageToDict(update) async for update in updates]
        assert artifact["artifactUpdate"]["artifact"] == done["artifacts"][0]
        assert (state(ending["statusUpdate"]), output(done)) == ("COMPLETED", {"word_count": 2})
        with pytest.raises(errors.UnsupportedOperationError):
            await task_for(there, TEXT, taskId=task["id"])

        endpoint.answer = never
        slow = await task_for(there, TEXT, configuration={"returnImmediately": True})
        await eventually(lambda: len(endpoint.calls) == 3)
        assert state(MessageToDict(await here.get_task(GetTaskRequest(id=slow["id"])))) in (
            "SUBMITTED",
            "WORKING",
        )
        cancelled = await here.cancel_task(CancelTaskRequest(id=slow["id"]))
        assert state(MessageToDict(cancelled)) == "CANCELED"

        async def ids(**filters):
            page = await there.list_tasks(ListTasksRequest(**filters))
            return [each.id for each in page.tasks], page.total_size

        assert await ids(page_size=1) == ([slow["id"]], 2)
        assert await ids(context_id=task["contextId"]) == ([task["id"]], 1)
        assert await ids(status="TASK_STATE_CANCELED") == ([slow["id"]], 1)

    params = {"status": TaskState.TASK_STATE_CANCELED, "pageSize": "1"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": params}
    listed_by_number = await customer.post(AGENT, body, headers={"A2A-Version": "1.0"})
    assert [each["id"] for each in listed_by_number.json()["result"]["tasks"]] == [slow["id"]]

    for party, listing in ((rival, "acme/agent"), (customer, "acme/other")):
        async with a2a_client(party, listing) as client:
            with pytest.raises(errors.TaskNotFoundError):
                await client.get_task(GetTaskRequest(id=task["id"]))


async def test_a_context_is_a_conversation_from_its_first_message(seller, customer):
    def chat(call):
        turns = (call.get("state") or 0) + 1
        return ok(reply=f"Turn {turns}.", stage="collecting") | {"state": turns}

    await seller.sell(chat, **CHAT)

    async with a2a_client(customer) as client:
        first = await task_for(client, {"text": "Hello"})
        second = await task_for(client, {"text": "Again"}, contextId=first["contextId"])
        apart = await task_for(client, {"text": "Hello"})

    replies = [task["artifacts"][0]["parts"][0]["text"] for task in (first, second, apart)]
    assert replies == ["Turn 1.", "Turn 2.", "Turn 1."]


async def test_files_go_in_and_come_out_as_parts(market, seller, customer):
    async def shout(call):
        agent = granted(market, call)
        text = await download(agent, call["input"]["document_file"])
        content = text.upper() if text != b"large" else bytes(3 * 2**20)
        return ok(report_file=await upload(agent, content, name="loud.txt"))

    await seller.sell(shout, id="file.shout", inputs=["document_file"], outputs=["report_file"])
    part = {"raw": b64encode(b"hello").decode(), "filename": "a.txt", "mediaType": "text/plain"}
    stored = f"{market.url}/v1/files/{await upload(customer, b'large')}/content"

    async with a2a_client(customer) as client:
        task, replay = [await task_for(client, part, messageId="same") for _ in range(2)]
        large = await task_for(client, {"url": stored})
        unfetched = market.host(b"never asked for")
        for parts in ([{"url": unfetched.url}], [part, part]):
            with pytest.raises(errors.ContentTypeNotSupportedError):
                await task_for(client, *parts)

    made = task["artifacts"][0]["parts"][0]
    assert (b64decode(made["raw"]), made["filename"]) == (b"HELLO", "loud.txt")
    assert (replay, await spent(customer), len(await listed(customer))) == (task, 0.20, 4)
    assert len((await customer.get(large["artifacts"][0]["parts"][0]["url"])).content) == 3 * 2**20
    assert unfetched.requests == []


async def test_a_task_outlives_a_stream_that_is_dropped(seller, customer):
    go = asyncio.Event()

    async def slowly(call):
        await go.wait()
        return count_words(call)

    await seller.sell(slowly)
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [TEXT]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage"}
    headers = {"Authorization": f"Bearer {customer.key}", "A2A-Version": "1.0"}

    async with customer.market.http.stream(
        "POST", AGENT, json=body | {"params": {"message": message}}, headers=headers
    ) as response:
        lines = response.aiter_lines()
        task = json.loads((await anext(lines))[5:])["result"]["task"]
        await lines.aclose()
    go.set()

    assert (await customer.wait_for(task))["output"] == {"word_count": 3}
