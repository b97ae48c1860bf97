"""All of an MCP or A2A answer is delivered, whatever liberties its server takes."""

import json
from base64 import b64encode

import pytest
from aiohttp import web
from fastmcp import FastMCP
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tests.harness.files import download
from tests.harness.markets import capability, manifest
from tests.harness.protocols import hosted, ids_of, imported, mcp_server, tool
from tests.harness.streams import streamed
from tests.harness.web_apis import web_api

ROWS = {"rows": [{"id": 1}]}
PNG = b"\x89PNG\xff\xfe!"
IMAGE = {"type": "image", "mimeType": "image/png", "data": b64encode(PNG).decode().rstrip("=")}


def text(words):
    return {"type": "text", "text": words}


async def output_of(customer, id, **input):
    task = await customer.task(capability=id, input=input)
    assert task["status"] == "completed", task["error"]
    output = task["output"]
    if files := output.pop("attachment_files", None):
        output["files"] = [await download(customer, id) for id in files]
    return output


async def test_every_block_of_a_tools_result_is_delivered_once(seller, customer):
    counted = {"type": "object", "properties": {"hits": {"type": "integer"}}, "required": ["hits"]}
    results = {
        "untyped": {"content": [text("Found 1 row."), IMAGE], "structuredContent": ROWS},
        "copied": {"content": [text(json.dumps(ROWS))], "structuredContent": ROWS},
        "typed": {"content": [text('{"hits": 1}')], "structuredContent": {"hits": 1}},
        "more": {"content": [text("Stale."), IMAGE], "structuredContent": {"hits": 1, "age": 2}},
    }

    async def answer(name, _):
        return results[name]

    tools = [tool("untyped"), tool("copied")]
    tools += [tool(name, outputSchema=counted) for name in ("typed", "more")]
    tools += [tool("research", execution={"taskSupport": "required"})]
    async with mcp_server(answer, tools[:-1]) as server:
        ids = ids_of(await imported(seller, "mcp", server.url))
        given = {name: await output_of(customer, id, text="Hi") for name, id in ids.items()}
        assert given == {
            "untyped": {"reply": "Found 1 row.", "other_data": ROWS, "files": [PNG]},
            "copied": {"reply": json.dumps(ROWS)},
            "typed": {"hits": 1},
            "more": {"hits": 1, "other_text": 'Stale.\n{"age": 2}', "files": [PNG]},
        }

        # A listing with only the text is given the data in it, and is not paid without its file.
        older = capability("older", outputs=["reply"], mapping={"reply": "$text"})
        runtime = {"kind": "mcp", "url": server.url, "tools": {"older": "untyped"}}
        await seller.send("/v1/agents", manifest(older, runtime=runtime))
        failed = await customer.task(capability="older")
        assert "has no output for one" in failed["error"]["detail"]
        results["untyped"]["content"].pop()
        whole = await output_of(customer, "older", text="Hi")
        assert whole == {"reply": f"Found 1 row.\n{json.dumps(ROWS)}"}

    draft = await imported(seller, "mcp", document={"tools": tools}, name="saved")
    assert ["taskSupport" in each["reason"] for each in draft["skipped"]] == [True]


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_over_either_transport_a_fault_is_laid_at_the_right_party(seller, customer, path):
    """FastMCP serves the one, and the official SDK the other."""

    def now(zone: str, offset: int | None = 5) -> str:
        """Tells the time."""
        errors = {"Mars/X": "No time zone found with key Mars/X", "Paid": "Invalid API key sk-12"}
        if zone in errors:
            raise (ToolError if path == "/sse" else ValueError)(errors[zone])
        return f"Noon in {zone}, {offset}"

    official, fast = MCPServer("clock"), FastMCP("clock")
    official.add_tool(now, structured_output=False)
    fast.tool(now, output_schema=None)
    async with hosted(official.sse_app() if path == "/sse" else fast.http_app()) as site:
        id = ids_of(await imported(seller, "mcp", site.url + path))["now"]
        for _ in range(4):
            task = await customer.task(capability=id, input={"zone": "Mars/X"})
            assert task["error"]["code"] == "invalid_input"
        assert await output_of(customer, id, zone="UTC") == {"text": "Noon in UTC, 5"}
        null = await output_of(customer, id, zone="UTC", offset=None)
        assert null == {"text": "Noon in UTC, None"}
        error = (await customer.task(capability=id, input={"zone": "Paid"}))["error"]
        assert (error["code"], "sk-12" in error["detail"]) == ("agent_failed", False)
    assert (await seller.balance())["earnings"] == "0.170000"


def card(url, version, *, streaming=False):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
    capabilities = {"streaming": streaming}
    return {"name": "Loose", "supportedInterfaces": [interface], "capabilities": capabilities}


@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_a_loose_a2a_answer_is_delivered_without_its_thoughts(seller, customer, version):
    thought = {"text": "Secret.", "metadata": {"adk_thought": True}}
    file = {"type": "file", "file": {"bytes": IMAGE["data"], "mime_type": "image/png"}}
    status = {"state": "completed", "timestamp": "2027-01-01T10:00:00.5", "message": "Two rows."}
    artifacts = [
        {"parts": [thought, {"text": "<think>Secret.</think>"}, {"text": "Found."}]},
        {"artifact_id": 2, "parts": [{"data": {"row": 1}}, file], "metadata": None},
        {"parts": [{"kind": "data", "data": {"row": 2}}, {"data": [3]}]},
    ]
    task = {"id": 7, "status": status, "artifacts": artifacts}

    async def events():
        for result in ({"task": {"id": 7, "status": "working"}}, {"taskId": 7, "status": status}):
            yield f"\n\ndata: {json.dumps({'result': result, 'error': None})}".encode()

    def answer(_):
        sent = agent.seen[-1].json
        if sent["method"].startswith("message/"):
            assert sent["params"]["configuration"]["acceptedOutputModes"]
        if "stream" in sent["method"].lower():
            return streamed(events(), "text/event-stream")
        return web.json_response({"id": sent["id"], "result": task})

    async with web_api(answer) as agent:
        for streaming in (False, True):
            request = {"kind": "a2a", "url": agent.url, "choices": {"name": f"a{streaming:d}"}}
            request["document"] = json.dumps(card(agent.url, version, streaming=streaming))
            id = ids_of(await seller.send("/v1/imports", request))["chat"]
            assert await output_of(customer, id, message="Hi") == {
                "reply": "Found.",
                "other_text": "Two rows.",
                "other_data": [{"row": 1}, {"row": 2}, [3]],
                "files": [PNG],
            }
        task = {"id": 8, "status": {"state": "completed"}, "artifacts": [{"parts": [thought]}]}
        status = task["status"]
        failed = await customer.task(capability=id, input={"message": "Hi"})
        assert (failed["status"], "Secret" in str(failed)) == ("failed", False)
