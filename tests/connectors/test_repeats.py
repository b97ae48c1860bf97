"""An imported operation is never repeated unless it is known or declared to have no effects."""

import asyncio
import json
import sys

import pytest
from aiohttp import web

from piecework.server.db.compression import compress, decompress
from tests.connectors.test_bridge import bridge, until_logged
from tests.connectors.test_mcp_calls import older_server
from tests.harness import FAST_TIMERS, attempts, capability, eventually, manifest
from tests.harness.apify import Apify, refusal
from tests.harness.protocols import SECRET_KEY, ids_of, imported, tool
from tests.harness.web_apis import KEY, web_api

ID = "text.count_words"
#: A stdio server whose tool pays, and then ends its own bridge before it has answered.
KILLS_ITS_BRIDGE = """
import json, os, sys
hello = {"protocolVersion": "2025-03-26", "capabilities": {}}
hello["serverInfo"] = {"name": "bank", "version": "1"}
tools = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        print("paid", file=open(sys.argv[1], "a"))
        os.kill(os.getppid(), 9)
    elif "id" in request:
        result = hello if request["method"] == "initialize" else tools
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key=SECRET_KEY, **FAST_TIMERS)


class Bank:
    """Speaks enough of every protocol to take a payment, and then drops the connection."""

    def __init__(self):
        self.payments, self.may_drop = 0, asyncio.Event()
        self.may_drop.set()

    async def __call__(self, request):
        said = json.loads(await request.read() or "{}")
        if said.get("method", "").startswith(("server/", "initialize", "notifications/")):
            return await older_server(None)(said)
        if "/runs" in request.path and request.method == "GET":
            return refusal(403, "insufficient-permissions", "The token may not list runs.")
        if request.path == "/mcp" and request.method != "POST":
            return web.Response(status=405)
        self.payments += 1
        await self.may_drop.wait()
        request.transport.abort()
        return web.Response()


def runtime_of(kind, url):
    return {
        "mcp": {"kind": "mcp", "url": f"{url}/mcp", "tools": {ID: "pay"}},
        "a2a": {"kind": "a2a", "url": url},
        "function": {"kind": "openai", "url": url, "routes": {ID: {"function": "pay"}}},
        "apify": {"kind": "apify", "url": url, "routes": {ID: {"actor": "acme/payer"}}},
    }.get(kind) or {"kind": "openapi", "url": url, "routes": {ID: {"method": kind, "path": "/"}}}


async def sell(seller, kind, url, **keys):
    await seller.send("/v1/agents", manifest(capability(**keys), runtime=runtime_of(kind, url)))


@pytest.mark.parametrize("kind", ["mcp", "a2a", "function", "apify", "POST", "DELETE"])
async def test_a_lost_answer_is_neither_retried_nor_failed_over(seller, rival, customer, kind):
    async with web_api(bank := Bank()) as api:
        for party in (seller, rival):
            await sell(party, kind, api.url)
        task = await customer.task()

    assert (bank.payments, task["status"], task["charge"]["total"]) == (1, "failed", "0.000000")


@pytest.mark.parametrize(("kind", "keys"), [("a2a", {"read_only": True}), ("GET", {})])
async def test_what_only_reads_is_tried_again(seller, customer, kind, keys):
    async with web_api(Bank()) as api:
        await sell(seller, kind, api.url, **keys)
        assert len(attempts(await customer.task())) == 3


async def test_an_imported_tool_is_called_once_until_it_is_declared_read_only(seller, customer):
    async with web_api(bank := Bank()) as api:
        source = {"source_url": f"{api.url}/mcp", "document": [tool("pay")], "name": "bank"}
        [id] = ids_of(await imported(seller, "mcp", **source)).values()
        await customer.task(capability=id)
        assert bank.payments == 1

        again = await imported(seller, "mcp", **source, read_only=["pay"])
        await customer.task(capability=id)

    assert (ids_of(again), bank.payments) == ({"pay": id}, 4)


async def test_a_tool_whose_output_its_server_refuses_is_not_failed_over(seller, rival, customer):
    calls = []

    async def answer(call):
        calls.append(call)
        error = {"code": -32602, "message": "Invalid structured content for tool pay"}
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], "error": error})

    for party in (seller, rival):
        runtime = {"kind": "mcp", "url": party.market.host(older_server(answer)).url}
        await party.send("/v1/agents", manifest(runtime=runtime | {"tools": {ID: "pay"}}))
    await customer.task()

    assert len(calls) == 1


@pytest.mark.parametrize("is_from_last_release", [False, True])
async def test_an_adopted_step_is_not_sent_again(
    deployment, market, seller, customer, sql, is_from_last_release
):
    async with web_api(bank := Bank()) as api:
        bank.may_drop.clear()
        await sell(seller, "a2a", api.url)
        task = await customer.task(wait=0)
        await eventually(lambda: bank.payments)
        await market.stop()
        if is_from_last_release:
            state = json.loads(decompress(await sql.fetchval("SELECT state FROM tasks")))
            assert state["steps"][0].pop("exposed")
            await sql.execute("UPDATE tasks SET state = $1", compress(json.dumps(state).encode()))
        bank.may_drop.set()
        other = await deployment.start(secret_key=SECRET_KEY, **FAST_TIMERS)
        task = await customer.at(other).wait_for(task)

    assert (bank.payments, task["status"]) == (1, "failed")


async def test_an_adopted_step_rejoins_its_actors_run(deployment, market, seller, customer):
    async with web_api(apify := Apify([{"found": 1}])) as api:
        apify.may_finish.clear()
        draft = await imported(seller, "apify", f"{api.url}/v2/acts/acme~finder", KEY)
        task = await customer.task(capability=ids_of(draft)["run"], wait=0)
        await eventually(lambda: apify.waiting)
        await market.stop()
        apify.may_finish.set()
        other = await deployment.start(secret_key=SECRET_KEY, **FAST_TIMERS)
        task = await customer.at(other).wait_for(task)

    assert (len(apify.runs), task["status"]) == (1, "completed")


async def test_a_step_that_dies_with_its_bridge_goes_to_no_other(seller, customer, tmp_path):
    published = manifest(runtime={"kind": "mcp", "tools": {ID: "pay"}})
    command = [sys.executable, "-c", KILLS_ITS_BRIDGE, str(payments := tmp_path / "payments")]

    async with bridge(seller, tmp_path, published, command) as first:
        await until_logged(first, "Serving acme/agent")
        async with bridge(seller, tmp_path, published, command) as second:
            await until_logged(second, "Serving acme/agent")
            task = await customer.task()

    assert (payments.read_text(), task["status"]) == ("paid\n", "failed")
