"""Streams through the three gateways, read by each protocol's official client."""

import asyncio
import json

import openai
import pytest
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.harness import eventually, failure, ok
from tests.harness.gateways import a2a_client, mcp_client, openai_client, spent
from tests.harness.streams import WRITER, delta, lines, progress

HELLO = [{"role": "user", "content": "Hello?"}]


async def contents(party, read, model="shop.chat", **options):
    """The chunks' contents. The agent goes on only once the first has been read."""
    pieces = []
    async with openai_client(party) as client:
        create = client.chat.completions.create
        async for chunk in await create(model=model, messages=HELLO, stream=True, **options):
            if piece := chunk.choices[0].delta.content:
                pieces.append(piece)
                read.set()
    read.clear()
    return pieces


async def test_chat_chunks_are_the_pieces_of_the_text_or_of_the_json(seller, customer):
    read = asyncio.Event()
    result = ok(reply='Say "hi"\n.', summary="Hi", word_count=2)
    script = lines(delta("Say "), progress("Two\nlines"), read, delta('"hi"\n'), result)
    await seller.sell(script, **WRITER | {"outputs": ["reply", "word_count"]})
    pieces = await contents(customer, read)
    assert (pieces[0], "".join(pieces)) == ("Say ", 'Say "hi"\n.')
    pieces = await contents(customer, read, response_format={"type": "json_object"})
    assert pieces[0] == '{"reply":"Say '
    assert json.loads("".join(pieces)) == {"reply": 'Say "hi"\n.', "word_count": 2}


async def test_a_chat_that_fails_ends_free_and_one_that_is_closed_is_paid(seller, rival, customer):
    read = asyncio.Event()
    await seller.sell(lines(delta("Half"), read, failure(retryable=True)), price="0.01", **WRITER)
    other = await rival.sell(ok(reply="Whole"), **WRITER)
    cheapest = {"extra_body": {"prefer": "cost", "trials": False}}
    with pytest.raises(openai.APIError, match="It broke"):
        await contents(customer, read, **cheapest)
    assert (await spent(customer), other.calls) == (0, [])

    other.answer = lines(delta("Endless"), asyncio.Event())
    async with openai_client(customer) as client:
        pinned = {"extra_body": {"agent": "rival/agent"}, "stream": True}
        stream = await client.chat.completions.create(model="shop.chat", messages=HELLO, **pinned)
        async for chunk in stream:
            if chunk.choices[0].delta.content:
                break
        await stream.close()
    task = await customer.wait_for({"id": chunk.id})
    assert (task["status"], task["charge"]["total"]) == ("cancelled", "0.100000")


async def test_a2a_appends_to_an_artifact_and_starts_it_again_after_a_retry(seller, customer):
    read = asyncio.Event()
    answers = [
        lines(progress("Thinking"), delta("Wrong"), read, failure(retryable=True)),
        lines(delta("Right"), delta(" now"), ok(reply="Right now.")),
    ]
    await seller.sell(lambda call: answers.pop(0)(call), **WRITER)
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello?"}]}
    parts, shown, said = [], [], []
    async with a2a_client(customer, streaming=True) as client:
        async for event in client.send_message(
            ParseDict({"message": message}, SendMessageRequest())
        ):
            if event.HasField("artifact_update"):
                update = event.artifact_update
                parts = [*(parts if update.append else ()), *update.artifact.parts]
                shown.append("".join(part.text for part in parts))
                read.set()
            said += [part.text for part in event.status_update.status.message.parts]
    assert (said, shown[:2], shown[-1]) == (["Thinking"], ["Wrong", ""], "Right now.")
    assert update.last_chunk
    assert MessageToDict(parts[-1].data) == {"reply": "Right now."}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_notifies_of_progress_and_a_hang_up_is_paid(seller, customer, mode):
    read, heard = asyncio.Event(), []
    await seller.sell(lines(progress("Thinking"), delta("Hi"), read, ok(reply="Hi")), **WRITER)

    async def hear(number, total, message):
        heard.append((number, message))

    async with mcp_client(customer, mode=mode) as client:
        for is_finished in (False, True):
            heard.clear()
            call = client.call_tool("shop_chat", {"message": "Hello?"}, progress_callback=hear)
            calling = asyncio.create_task(call)
            await eventually(lambda: [m for _, m in heard if m] == ["Thinking", "Hi"])
            assert [number for number, _ in heard] == list(range(1, len(heard) + 1))
            if is_finished:
                read.set()
                assert (await calling).structured_content == {"reply": "Hi"}
            else:
                calling.cancel()
                task = await customer.wait_for((await customer.read("/v1/tasks"))["items"][0])
                assert (task["status"], task["charge"]["total"]) == ("cancelled", "0.100000")
