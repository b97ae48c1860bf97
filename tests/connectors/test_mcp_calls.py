import asyncio
import json
from base64 import b64decode, b64encode
from itertools import count

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from mcp import MCPError

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.mcp import calling, reading
from piecework_adapters.net.outbound import Outbound
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from tests.harness.files import download, upload
from tests.harness.markets import capability, manifest
from tests.harness.protocols import ids_of, imported, mcp_server, tool
from tests.harness.servers import free_port
from tests.harness.waiting import eventually


def text(words):
    return {"content": [{"type": "text", "text": words}]}


async def publish(seller, url, name="agent", tool="count", **keys):
    offered = capability(**keys)
    runtime = {"kind": "mcp", "url": url, "tools": {offered["id"]: tool}}
    await seller.send("/v1/agents", manifest(offered, name=name, runtime=runtime))


def older_server(answer):
    """One that knows only the handshake. `answer(call)` gives a result, or a whole response."""

    async def handle(call):
        reply = {"jsonrpc": "2.0", "id": call.get("id")}
        if "id" not in call:
            return web.Response(status=202)
        if call["method"] == "server/discover":
            return web.Response(status=400, text="No session")
        if call["method"] == "initialize":
            info = {"name": "older", "version": "0.1"}
            hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": info}
            return reply | {"result": hello}
        result = await answer(call)
        return reply | {"result": result} if isinstance(result, dict) else result

    return handle


async def test_tools_whose_names_collide_each_reach_and_pay_the_right_one(seller, rival, customer):
    def answering(owner):
        async def answer(name, arguments):
            return text(f"{owner} {name}")

        return answer

    tools = [tool("api-search"), tool("api search"), tool("search")]
    async with (
        mcp_server(answering("acme"), tools) as ours,
        mcp_server(answering("rival"), [tool("search")]) as theirs,
    ):
        ids = ids_of(await imported(seller, "mcp", ours.url))
        rivals = ids_of(await imported(rival, "mcp", theirs.url))
        assert len(set(ids.values())) == 3
        for owner, offered in (("acme", ids), ("rival", rivals)):
            for name, id in offered.items():
                task = await customer.task(capability=id, agent=f"{owner}/tools")
                assert list(task["output"].values()) == [f"{owner} {name}"]
        tools.reverse()
        assert ids_of(await imported(seller, "mcp", ours.url)) == ids
    assert (await seller.balance())["earnings"] == "0.255000"
    assert (await rival.balance())["earnings"] == "0.085000"


async def test_structured_content_is_paid_and_errors_are_free(seller, customer):
    async def answer(name, arguments):
        if name == "unknown":
            raise MCPError(-32602, "Unknown tool: unknown")
        if name == "picky":
            raise MCPError(-32602, "text is too short")
        if name == "failing":
            return text("The index is down") | {
                "isError": True,
                "structuredContent": {"word_count": 1},
            }
        return {"structuredContent": {"word_count": 3}}

    causes = {
        "failing": ("agent_failed", "tool_error: The index is down"),
        "picky": ("invalid_input", "text is too short"),
        "unknown": ("agent_failed", "Unknown tool"),
    }
    async with mcp_server(answer) as server:
        for name in ("count", *causes):
            await publish(seller, server.url, name, name)
        assert (await customer.task(agent="acme/count"))["output"] == {"word_count": 3}
        for name, (code, cause) in causes.items():
            error = (await customer.task(agent=f"acme/{name}"))["error"]
            assert error["code"] == code
            assert cause in error["detail"]
    assert "initialize" not in server.methods
    assert (await seller.balance())["earnings"] == "0.085000"


async def test_files_go_as_base64_and_come_back_as_images_and_resources(seller, customer):
    async def answer(name, arguments):
        loud = b64encode(b64decode(arguments["picture"]).upper()).decode()
        content = [
            {"type": "image", "mimeType": "image/png", "data": loud},
            {"type": "resource", "resource": {"uri": "file:///a/b.bin", "blob": "AAE="}},
            {"type": "resource", "resource": {"uri": "note://1", "text": "Done."}},
            {"type": "resource_link", "name": "more", "uri": "note://2"},
        ]
        return {"content": content}

    mapping = {"image_file": "picture", "text": "$text", "attachment_files": "$files"}
    fields = {"inputs": ["image_file"], "outputs": ["text", "attachment_files"]}
    async with mcp_server(answer) as server:
        await publish(seller, server.url, id="draw", mapping=mapping, **fields)
        given = {"image_file": await upload(customer, b"png")}
        output = (await customer.task(capability="draw", input=given))["output"]
    assert output["text"] == "Done.\nnote://2"
    assert [await download(customer, id) for id in output["attachment_files"]] == [b"PNG", b"\0\1"]


async def test_servers_of_both_eras_hear_of_a_cancellation(market, seller, customer):
    began, ended = [], []

    async def linger(*_):
        began.append(1)
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(1)

    older = market.host(older_server(linger))
    async with mcp_server(linger) as newer:
        for number, server in enumerate((newer, older), 1):
            await publish(seller, server.url, f"era-{number}")
            task = await customer.task(agent=f"acme/era-{number}", wait=0)
            await eventually(lambda number=number: len(began) == number)
            await customer.send(f"/v1/tasks/{task['id']}/cancel")
            await eventually(lambda number=number: len(ended) == number)
    await eventually(lambda: older.calls[-1]["method"] == "notifications/cancelled", seconds=5)


async def test_an_older_server_is_paid_and_its_faults_are_named(market, seller, customer, caplog):
    answers = {
        "": lambda: text('{"word_count": 3}'),
        "HTTP 403": lambda: web.Response(status=403),
        "is not in MCP's format": lambda: web.Response(
            text="{secret", content_type="application/json"
        ),
        "not in MCP's format": lambda: {"content": "a secret of sorts"},
        "over 5,242,880 bytes": lambda: {
            "content": [],
            "structuredContent": {"word_count": "x" * limits.RESULT_BYTES},
        },
    }
    for number, (cause, make) in enumerate(answers.items()):

        async def answer(_, make=make):
            return make()

        await publish(seller, market.host(older_server(answer)).url, f"older-{number}")
        task = await customer.task(agent=f"acme/older-{number}")
        assert cause in task["error"]["detail"] if cause else task["output"] == {"word_count": 3}
    await publish(seller, f"http://127.0.0.1:{free_port()}/mcp", "away")
    assert (await customer.task(agent="acme/away"))["error"]["code"] == "no_agent_available"
    assert (await seller.balance())["earnings"] == "0.085000"
    assert "secret" not in caplog.text


async def test_pages_are_followed_and_one_malformed_tool_spoils_no_other(market):
    pages = {
        None: {"tools": [tool("first"), {"description": "Has no name."}], "nextCursor": ""},
        "": {"tools": [tool("second", inputSchema={})], "nextCursor": "last"},
        "last": {"tools": [tool("third")]},
    }

    async def page(call):
        return pages[call.get("params", {}).get("cursor")]

    origin = Source(source_url=market.host(older_server(page)).url)
    async with Outbound(allow_private=True) as outbound:
        access = Access(outbound=outbound)
        agent = reading.read(await calling.describe(access, origin), origin)
        with pytest.raises(InvalidRequest, match="did not list its tools"):
            await calling.describe(access, Source(source_url=market.host(b"<html>").url))
    assert [operation.name for operation in agent.operations] == ["first", "second", "third"]
    assert [skipped.name for skipped in agent.skipped] == ["#2"]
    assert (agent.name, agent.runtime({}).url) == ("older", origin.source_url)


async def test_a_tool_with_effects_is_never_tried_twice(market, seller, customer):
    async def unwell(_):
        return web.Response(status=502)

    async def cut_off(_):
        response = web.json_response({}, headers={"Content-Length": "100"})
        response.force_close()
        return response

    async def hopeful(_):
        return {"content": [], "isError": True, "_meta": {"error": {"retryable": True}}}

    def refusing(status):
        async def answer(call):
            error = {"code": -32603, "message": "Sent, but the copy was not filed."}
            return web.json_response({"id": call["id"], "error": error}, status=status)

        return answer

    tries = [(answer, [], 3) for answer in (unwell, cut_off, hopeful)]
    tries += [(answer, ["sent"], 1) for answer in (unwell, cut_off, hopeful)]
    for number, (answer, effects, expected) in enumerate(tries):
        server, id = market.host(older_server(answer)), f"job-{number}"
        await publish(seller, server.url, id, id=id, effects=effects, read_only=not effects)
        assert (await customer.task(capability=id))["status"] == "failed"
        assert [call["method"] for call in server.calls].count("tools/call") == expected
    for status in (400, 404):
        server, id = market.host(older_server(refusing(status))), f"job-{status}"
        await publish(seller, server.url, id, id=id, effects=["sent"])
        for _ in range(2):
            assert (await customer.task(capability=id))["status"] == "failed"
        assert [call["method"] for call in server.calls].count("tools/call") == 2


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
async def test_a_stream_that_breaks_is_resumed_and_its_call_is_not_sent_again(
    seller, customer, line_end
):
    calls, resumed = [], []

    async def serve(request):
        if request.method == "GET":
            resumed.append(request.headers["Last-Event-ID"])
            answer = {"id": calls[0]["id"], "result": {"structuredContent": {"word_count": 3}}}
            lines = [f"data: {line}" for line in json.dumps(answer, indent=1).splitlines()]
            events = ["event: ping", 'data: {"at": 1}', "", *lines, "", ""]
            body = line_end.join(events) if len(resumed) > 1 else ""
            return web.Response(text=body, content_type="text/event-stream")
        call = await request.json()
        if call["method"] != "tools/call":
            answer = await older_server(None)(call)
            return web.json_response(answer) if isinstance(answer, dict) else answer
        calls.append(call)
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(f"\ufeffid: 7{line_end}retry: 10{line_end}data:{line_end * 2}".encode())
        await asyncio.sleep(0.2)
        request.transport.close()
        return stream

    async with RawTestServer(serve) as server:
        await publish(seller, str(server.make_url("/")), id="send", effects=["sent"])
        task = await customer.task(capability="send")
    assert (task["output"], len(calls), resumed) == ({"word_count": 3}, 1, ["7", "7"])


async def test_a_session_serves_only_its_own_conversation_and_one_without_an_id_serves_all(
    market, seller, rival, customer
):
    numbers, notes = count(1), {}

    async def with_sessions(call):
        if call["method"] == "server/discover":
            return web.Response(status=400)
        session, reply = server.requests[-1][0].get("Mcp-Session-Id"), {"id": call.get("id")}
        if call["method"] == "initialize":
            notes[session := str(next(numbers))] = 0
            hello = reply | {"result": {"protocolVersion": "2025-06-18"}}
            return web.json_response(hello, headers={"Mcp-Session-Id": session})
        if session not in notes:
            return web.Response(status=404 if session else 400)
        notes[session] += call["method"] == "tools/call"
        answer = reply | {"result": {"structuredContent": {"word_count": notes[session]}}}
        return web.Response(
            text=f"data: {json.dumps(answer)}\n\n", content_type="text/event-stream"
        )

    async def calls_so_far(party, **options):
        return (await party.task(agent="acme/agent", **options))["output"]["word_count"]

    await publish(seller, (server := market.host(with_sessions)).url)
    other = await market.account("bob", credit="1")
    assert [await calls_so_far(customer) for _ in range(2)] == [1, 1]
    turns = [await calls_so_far(each, conversation="c") for each in (customer, other, customer)]
    assert turns == [1, 1, 2]
    assert await calls_so_far(customer, conversation="d") == 1
    notes.clear()
    assert await calls_so_far(customer, conversation="c") == 1
    assert [call["method"] for call in server.calls].count("server/discover") <= 2

    async def three(_):
        return {"structuredContent": {"word_count": 3}}

    await publish(rival, (stateless := market.host(older_server(three))).url)
    for party in (customer, other):
        assert (await party.task(agent="rival/agent"))["output"] == {"word_count": 3}
    assert [call["method"] for call in stateless.calls].count("initialize") == 1
    server, stateless.answer = stateless, with_sessions
    assert (await customer.task(agent="rival/agent"))["output"] == {"word_count": 1}
