"""Imported chat, A2A and MCP agents that stream, on the protocols' own servers."""

import asyncio
import json
from random import Random

import mcp_types
import pytest
from a2a.types import Part, TaskState
from aiohttp import web
from mcp.server import Server

from piecework_adapters.connectors.redaction import CredentialRedactor, StreamRedactor
from tests.harness.protocols import a2a_agent, hosted, imported, said, tool
from tests.harness.streams import reading, streamed
from tests.harness.web_apis import completion, web_api

EVENTS = "text/event-stream"
KEY = "sk-a-secret-of-the-seller"


def order_for(draft):
    (capability,) = draft["manifest"]["capabilities"]
    return {"capability": capability["id"], "input": {capability["inputs"][0]: "Hi"}}


async def followed(customer, draft, first_text, read):
    """The reader and the finished task. The agent goes on once something has been read."""
    task = await customer.task(wait=0.01, **order_for(draft))
    async with reading(customer, task) as reader:
        await reader.until(lambda: reader.live and reader.text == first_text)
        read.set()
        return await reader.to_the_end(), await customer.wait_for(task)


def test_a_secret_is_hidden_wherever_the_pieces_split_it():
    secrets, random = CredentialRedactor(KEY, "https://api.example"), Random(1)
    text = f"Use sk-a {KEY}{KEY} or {KEY[:-1]}, sk-{KEY}. Done!"
    for _ in range(300):
        cuts = sorted(random.sample(range(len(text)), random.randint(1, 40)))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(map(StreamRedactor(secrets).piece, pieces)) == secrets.redact(text)
        assert KEY not in "".join(map(StreamRedactor(secrets).line, pieces))
    assert StreamRedactor(secrets).line("Reading books") == "Reading books"
    assert StreamRedactor(CredentialRedactor("abc", None)).piece("?key=ab") == ""


async def test_a_chat_endpoint_streams_and_is_billed_its_own_count(seller, customer):
    read = asyncio.Event()

    async def chunks(*ending):
        for piece in ("\n", "My key is ", KEY[:9], read, KEY[9:], ". ", *ending):
            if piece is read:
                await read.wait()
            else:
                chunk = (
                    {"choices": [{"delta": {"content": piece}}]} if type(piece) is str else piece
                )
                yield f"data: {json.dumps(chunk)}\r\n\r\n".encode()

    stop = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 12}}
    cut_off = {"choices": [{"delta": {}, "finish_reason": "length"}]}
    async with web_api({"data": [{"id": "small"}]}) as api:
        meters = {"tokens": {"price": "0.001", "per": 1000}}
        draft = await imported(seller, "openai", f"{api.url}/v1", KEY, meters=meters)
        api.answer = lambda _: streamed(chunks(stop, usage), EVENTS)
        reader, task = await followed(customer, draft, "My key is ", read)
        assert api.seen[-1].json["stream_options"] == {"include_usage": True}
        assert reader.text == task["output"]["reply"] == "My key is [hidden]."
        assert task["steps"][0]["meters"] == {"tokens": 42}

        refusal = {"error": {"message": "Unknown parameter: stream_options"}}
        api.answer = lambda _: (
            web.json_response(refusal, status=400)
            if "stream" in api.seen[-1].json
            else completion("Whole.")
        )
        assert (await customer.task(**order_for(draft)))["output"] == {"reply": "Whole."}

        endings = {
            "cut off at": [cut_off, usage],
            "Overloaded": [{"error": {"message": "Overloaded"}}],
            "broke off": [],
        }
        for cause, ending in endings.items():
            api.answer = lambda _, ending=ending: streamed(chunks(*ending), EVENTS)
            task = await customer.task(**order_for(draft))
            assert cause in task["error"]["detail"]
            assert task["charge"]["total"] == "0.000000"


@pytest.mark.parametrize("way", ["events", "replaced", "polled"])
async def test_an_a2a_agents_status_and_artifact_updates_are_passed_on(seller, customer, way):
    read, streams = asyncio.Event(), way != "polled"

    async def write(_, task):
        await task.update_status(TaskState.TASK_STATE_WORKING, said(task, "Thinking"))
        await task.add_artifact([Part(text="One, ")], "answer")
        await read.wait()
        await task.add_artifact([Part(text="two.")], "answer", append=way != "replaced")
        await task.complete()

    skill = {"id": "write", "name": "Write", "description": "Writes."}
    card = {"name": "writer", "capabilities": {"streaming": streams}, "skills": [skill]}
    async with a2a_agent(write, card) as agent:
        draft = await imported(seller, "a2a", agent.url)
        reader, task = await followed(customer, draft, "One, " if streams else "", read)
    assert reader.live[0] == ("progress", "Thinking")
    assert (("reset", None) in reader.live) == (way == "replaced")
    assert reader.text == (task["output"]["reply"] if streams else "")
    assert task["output"]["reply"] == ("two." if way == "replaced" else "One, two.")
    assert ("message/stream" in agent.methods) == streams


async def test_an_mcp_servers_progress_is_passed_on(seller, customer):
    read = asyncio.Event()

    async def list_tools(*_):
        return mcp_types.ListToolsResult.model_validate({"tools": [tool("write")]})

    async def call_tool(context, _):
        await context.session.report_progress(1, 2)
        await context.session.report_progress(2, 2, f"Using {KEY} now")
        await read.wait()
        return mcp_types.CallToolResult(content=[mcp_types.TextContent(text="Done")])

    server = Server("tools", version="1.0.0", on_list_tools=list_tools, on_call_tool=call_tool)
    async with hosted(server.streamable_http_app()) as site:
        draft = await imported(seller, "mcp", f"{site.url}/mcp", KEY)
        reader, task = await followed(customer, draft, "", read)
    assert reader.live == [("progress", "1 of 2"), ("progress", "Using [hidden] now")]
    assert task["status"] == "completed"
