"""MCP as hosts use it: their arguments, files, prices, time-outs and tasks."""

import asyncio
import json
from base64 import b64decode, b64encode
from datetime import timedelta

from piecework_schemas import limits
from tests.gateways.test_every_gateway import HEADERS, rpc
from tests.gateways.test_giving_up import Desk, give_up, reaches, statuses
from tests.harness import capability, eventually, failure, ok
from tests.harness.files import download, granted, upload
from tests.harness.gateways import ask_for_a_limit, count_words, mcp_client, spent
from tests.harness.javascript import run_script

TEXT = {"text": "one two three"}
PNG = b"\x89PNG\r\n\x1a\n pixels"
EVENTS = "text/event-stream"
TASKS = "io.modelcontextprotocol/tasks"
ROW = {"type": "object", "properties": {"n": {"type": "number"}, "note": {"type": "string"}}}
SCHEMAS = {
    "rows": {"$defs": {"row": ROW}, "type": "array", "items": {"$ref": "#/$defs/row"}},
    "is_urgent": {"type": "boolean"},
    "code": {
        "$defs": {"s": {"type": "string"}},
        "anyOf": [{"type": "integer"}, {"$ref": "#/$defs/s"}],
    },
}


async def test_arguments_are_read_as_hosts_write_them_and_a_text_stays_one(
    market, seller, customer
):
    for name, schema in SCHEMAS.items():
        await seller.send("/v1/fields", {"name": name, "description": "A test.", "schema": schema})
        await market.operator.send(f"/v1/fields/{name}/approve")
    endpoint = await seller.sell(ok(word_count=1), optional_inputs=[*SCHEMAS, "max_words"])
    rows = '[{"n": "1.5", "note": "7"}, {"n": null, "note": "null"}]'
    written = {"text": "[1]", "rows": rows, "is_urgent": "True", "code": "007", "max_words": " 5"}
    meant = written | {"rows": [{"n": 1.5, "note": "7"}, {"note": "null"}]}
    meant |= {"is_urgent": True, "max_words": 5}
    unused = {"agent": "", "quote": None, "goal": "", "prefer": None, "capability": ""}
    omitted = {"text": "null", "rows": "null", "is_urgent": None, "max_words": ""}

    async with mcp_client(customer) as client:
        for tool, arguments, input in (
            ("text_count_words", written, meant),
            ("text_count_words", omitted, {"text": "null"}),
            (
                "Piecework_run",
                {"want": '["word_count"]', "input": json.dumps(written)} | unused,
                meant,
            ),
        ):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            assert endpoint.calls[-1]["input"] == input
        unclear = [{"max_words": it} for it in ("1,000", "1.000", "none", "9007199254740993.0")]
        for wrong in (*unclear, {"rows": '{"n": 1}'}, {"is_urgent": "maybe"}):
            refused = await client.call_tool("text_count_words", TEXT | wrong)
            assert refused.meta["error"]["code"] == "invalid_input"
    whole = rpc("tools/call", name="text_count_words", arguments=json.dumps(TEXT))
    assert "Paid" in (await customer.post("/mcp", whole, headers=HEADERS)).text
    assert await spent(customer) == 0.40


async def test_a_tool_states_its_whole_price_and_what_it_does(seller, rival, customer):
    meters = {"pages": {"price": "0.18", "cap": 100}}
    metered = {"base": "0.01", "meters": meters}
    await seller.sell(count_words, capability("a.book", effects=["booked"]), price=metered)

    async with mcp_client(customer) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        await rival.sell(count_words, price="20")
        rivalled = (await client.list_tools()).tools[-1].description

    price = "0.010000 USD + 0.180000 for each of its pages, up to 100."
    price += " One call costs at most 18.010000"
    assert price in tools["text_count_words"].description
    assert "at most 20.000000 USD, whichever seller is chosen" in rivalled
    hints = {name: tool.annotations for name, tool in tools.items()}
    assert {name for name, it in hints.items() if it.read_only_hint} == {
        f"Piecework_{name}" for name in ("search", "quote", "task")
    }
    assert (hints["a_book"].destructive_hint, hints["a_book"].idempotent_hint) == (True, False)
    assert hints["text_count_words"].destructive_hint is False


async def test_files_go_both_ways_as_content_in_every_official_client(market, seller, customer):
    kinds = {"a.png": "image/png", "b.csv": "text/csv", "c.svg": "image/svg+xml"}
    sizes = []

    async def draw(call):
        agent = granted(market, call)
        given = await download(agent, call["input"]["image_file"])
        contents = [given, b"a,b", b"\xff" * (sizes.pop() if sizes else 1)]
        made = zip(kinds.items(), contents, strict=True)
        ids = [await upload(agent, it, name=name, media_type=kind) for (name, kind), it in made]
        return ok(attachment_files=ids)

    await seller.sell(draw, id="draw", inputs=["image_file"], outputs=["attachment_files"])
    bare = b64encode(PNG).decode()
    block = {"type": "image", "data": bare, "mimeType": "image/png"}
    async with mcp_client(customer) as client:
        for file in (await upload(customer, PNG), bare, block):
            result = await client.call_tool("draw", {"image_file": file})
            _, _, image, table, other, links = result.content
            assert f"b.csv: {table.resource.uri}" in links.text
            assert (image.type, b64decode(image.data), table.resource.text) == ("image", PNG, "a,b")
            assert b64decode(other.resource.blob) == b"\xff"
        sizes.append(limits.INLINE_FILE_BYTES)
        link = (await client.call_tool("draw", {"image_file": table.resource.uri})).content[-2]
        [read] = (await client.read_resource(link.uri)).contents
        assert len(b64decode(read.blob)) == link.size == limits.INLINE_FILE_BYTES
        for wrong in ("/tmp/cats", "https://example.test/a.png", "data:image/png;base64,%", 5):
            refused = await client.call_tool("draw", {"image_file": wrong})
            assert refused.content[0].text.startswith("invalid_input: image_file: ")
    stolen = await seller.post("/mcp", rpc("resources/read", uri=link.uri), headers=HEADERS)
    assert stolen.json()["error"]["code"] == -32602

    call = {"name": "draw", "arguments": {"image_file": f"data:image/png;base64,{bare}"}}
    seen = await run_script("mcp_host.mjs", customer, json.dumps(call))

    assert (seen["warnings"], seen["revision"]) == ([], "2026-07-28")
    assert [result["content"][2] for result in seen["results"]] == [block] * 3
    assert seen["handle"] == seen["results"][-1]["_meta"]["receipt"]["id"]
    assert await spent(customer) == 0.70


async def test_a_host_that_timed_out_is_told_its_task_in_time_and_pays_once(seller, customer, sql):
    endpoint, beats = await seller.sell(desk := Desk()), []

    async def hear(*_):
        beats.append(1)

    async with mcp_client(customer) as client:
        await give_up(client.call_tool("text_count_words", TEXT), endpoint)
        await reaches(customer, "cancelled")
        await sql.execute("UPDATE tasks SET abandoned_at = created_at + $1", timedelta(seconds=4))
        slow = await client.call_tool("text_count_words", TEXT, progress_callback=hear)
        assert beats
        assert "wait for it with Piecework_task. Set its wait_seconds" in slow.content[0].text
        task = {"task": slow.meta["receipt"]["id"]}
        waited = await client.call_tool("Piecework_task", task | {"wait_seconds": "0"})
        assert waited.structured_content["status"] == "executing"
        desk.is_open.set()
        results = [await client.call_tool("text_count_words", TEXT) for _ in range(2)]

    assert [result.structured_content["word_count"] for result in results] == [2, 3]
    assert await statuses(customer) == ["cancelled", "completed", "completed"]


async def test_a_slow_call_stays_json_and_an_older_streams_error_is_an_event(seller, customer):
    await seller.sell(desk := Desk())
    call = rpc("tools/call", name="text_count_words", arguments=TEXT)
    headers = {"Authorization": f"Bearer {customer.key}", "Accept": f"application/json, {EVENTS}"}
    async with customer.market.http.stream("POST", "/mcp", json=call, headers=headers) as answer:
        desk.is_open.set()
        await answer.aread()
    assert answer.text.startswith(" ")
    assert answer.json()["result"]["structuredContent"] == {"word_count": 1}
    assert (await customer.post("/mcp", {"jsonrpc": "2.0", "id": 1, "result": {}})).is_success

    message = {"messageId": "1", "role": "user", "parts": [{"kind": "data", "data": {"zz": 1}}]}
    refused = await customer.post("/a2a/acme/agent", rpc("message/stream", message=message))
    assert refused.headers["content-type"] == EVENTS
    assert json.loads(refused.text.removeprefix("data:"))["error"]["code"] == -32602


async def ask(party, method, *, forms=True, tasks=True, **params):
    """A request of revision 2026-07-28. The official Python client lacks the extension."""
    can = ({"elicitation": {}} if forms else {}) | {"extensions": {TASKS: {}} if tasks else {}}
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": can}
    params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    headers["Mcp-Name"] = params.get("name") or params["taskId"]
    answer = (await party.post("/mcp", rpc(method, **params), headers=HEADERS | headers)).json()
    return answer.get("result") or answer["error"]


async def test_a_task_is_polled_answered_and_cancelled_on_any_server(
    deployment, seller, rival, customer
):
    endpoint, elsewhere = await seller.sell(ask_for_a_limit), customer.at(await deployment.start())

    async def begin(name="text_count_words", arguments=TEXT):
        handle = await ask(customer, "tools/call", name=name, arguments=arguments)
        assert handle["resultType"] == "task"
        return {"taskId": handle["taskId"]}

    async def once(status, task):
        async def has_it():
            return (state := await ask(elsewhere, "tasks/get", **task))[
                "status"
            ] == status and state

        return await eventually(has_it)

    [(key, form)] = (await once("input_required", task := await begin()))["inputRequests"].items()
    assert form["params"]["requestedSchema"]["properties"]["max_words"]["type"] == "integer"
    formless = await ask(customer, "tasks/get", forms=False, **task)
    assert "Piecework_reply" in formless["result"]["content"][0]["text"]
    answers = {
        key: {"action": "accept", "content": {"max_words": 2}},
        "stale": {"action": "cancel"},
    }
    await ask(elsewhere, "tasks/update", inputResponses=answers, **task)
    assert (await once("completed", task))["result"]["structuredContent"] == {"word_count": 2}
    assert (await ask(rival, "tasks/get", **task))["code"] == -32602
    assert (await ask(customer, "tasks/get", tasks=False, **task))["code"] == -32021

    is_open = asyncio.Event()

    async def fail_later(_):
        await is_open.wait()
        return failure()

    endpoint.answer = fail_later
    task = await begin()
    await eventually(lambda: len(endpoint.calls) == 3)
    await ask(elsewhere, "tasks/cancel", **task)
    await once("cancelled", task)
    task = await begin("Piecework_run", {"capability": "text.count_words", "input": TEXT})
    is_open.set()
    result = (await once("completed", task))["result"]
    assert (result["isError"], result["structuredContent"]["status"]) == (True, "failed")
    assert await spent(customer) == 0.20
