import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from a2a.types import Part

from piecework import Agent
from piecework.cli.selling.mcp_bridge import serve_bridged
from piecework_adapters.connectors.mcp.stdio import list_tools
from piecework_schemas import wire
from piecework_schemas.errors import PieceworkError
from piecework_schemas.manifests import Manifest
from tests.harness import imports
from tests.harness.files import download, upload
from tests.harness.markets import capability, manifest
from tests.harness.protocols import a2a_agent, ids_of, imported
from tests.harness.servers import PIECEWORK, clean_environment, end
from tests.harness.streams import reading
from tests.harness.waiting import eventually

TELLER = [sys.executable, str(Path(__file__).with_name("older_stdio_server.py"))]
TIME = [str(Path(sys.executable).with_name("mcp-server-time")), "--local-timezone", "UTC"]


@asynccontextmanager
async def bridge(seller, folder, published, command, **environment):
    (path := folder / "manifest.json").write_text(json.dumps(published))
    environment |= {"PIECEWORK_URL": seller.market.url, "PIECEWORK_API_KEY": seller.key}
    process = await asyncio.create_subprocess_exec(
        *(PIECEWORK, "bridge", str(path), "--", *command),
        env=clean_environment() | environment,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        await end(process)


async def until_logged(process, words):
    lines = []
    async for line in process.stderr:
        lines.append(line.decode())
        if words in lines[-1]:
            return
    raise AssertionError("".join(lines))


def teller(tool="tell"):
    tell = capability(
        "tell",
        inputs=["message"],
        outputs=["text"],
        mapping={"message": "context", "text": "$text"},
    )
    mapping = {"document_file": "context", "image_file": "$file"}
    draw = capability("draw", inputs=["document_file"], outputs=["image_file"], mapping=mapping)
    return manifest(tell, draw, runtime={"kind": "mcp", "tools": {"tell": tool, "draw": tool}})


async def test_a_bridge_keeps_its_key_and_restarts_its_server(seller, customer, tmp_path):
    async def tell(message="hi"):
        return await customer.task(capability="tell", input={"message": message})

    more = {"OWN_TOKEN": "its own", "COPY": f"Bearer {seller.key}"}
    async with bridge(seller, tmp_path, teller(), TELLER, **more) as process:
        await until_logged(process, "Serving acme/agent")
        first = json.loads((await tell())["output"]["text"])
        assert first["environment"]["OWN_TOKEN"] == "its own"
        assert seller.key not in json.dumps(first)

        slow = await customer.task(capability="tell", input={"message": "slowly"}, wait=0)
        async with reading(customer, slow) as reader:
            await reader.until(lambda: reader.live == [("progress", "Looking")])
        await customer.send(f"/v1/tasks/{slow['id']}/cancel")

        os.kill(first["pid"], signal.SIGKILL)
        await until_logged(process, "will be started again")
        given = {"document_file": await upload(customer, b"a picture")}
        drawn = await customer.task(capability="draw", input=given)
        assert await download(customer, drawn["output"]["image_file"]) == b"a picture"

        assert (await tell("die"))["charge"]["total"] == "0.000000"
        last = json.loads((await tell())["output"]["text"])
        process.terminate()
        assert await process.wait() == 0
    await eventually(lambda: not Path(f"/proc/{last['pid']}").exists())


@pytest.mark.parametrize(
    ("published", "command", "cause"),
    [
        (teller("tel"), TELLER, 'no tool "tel". Did you mean "tell"'),
        (teller(), [str(Path(__file__).with_name("missing"))], "cannot be run"),
        (teller(), [sys.executable, "-c", "pass"], "did not answer as an MCP server"),
        (manifest(), TELLER, "of kind mcp"),
    ],
)
async def test_a_bridge_that_cannot_work_says_why(published, command, cause):
    with pytest.raises(PieceworkError, match=cause):
        await serve_bridged(wire.convert(published, Manifest), command, {}, 1, asyncio.Event())


def shouting_service(url):
    def object_of(name):
        schema = {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}
        return {"application/json": {"schema": schema}}

    operation = {
        "operationId": "shout",
        "requestBody": {"required": True, "content": object_of("text")},
        "responses": {"200": {"description": "Loud.", "content": object_of("summary")}},
    }
    server, _, path = url.rpartition("/")
    return {
        "openapi": "3.1.0",
        "info": {"title": "Shouter", "version": "1.0.0"},
        "servers": [{"url": server}],
        "paths": {f"/{path}": {"post": operation}},
    }


def fields_of(draft, role):
    """By an agent's own name, the dictionary's."""
    return {each["name"]: each["field"] for each in draft["matches"] if each["role"] == role}


async def test_one_workflow_chains_four_kinds_of_agent_and_pays_four_developers(
    market, customer, tmp_path
):
    developers = [await market.account(name) for name in ("ann", "bob", "cat", "dan")]
    ann, bob, cat, dan = developers

    async def tell_zone(context, task):
        zone = context.get_user_input()
        await task.add_artifact([Part(text=f"It is time in {zone}")])
        await task.complete()

    counter = Agent("counter", version="1.0.0", description="Counts words.")

    @counter.capability("text.count_words", outputs=["word_count"], price="0.10")
    async def count(text: str):
        """Counts the words in a text."""
        return {"word_count": len(text.split())}

    tools = await list_tools(TIME, clean_environment())
    choices = {"only": ["get_current_time"], "price": "0.10"}
    clock = await imports.imported(ann, tools, kind="mcp", choices=choices)
    service = market.host(lambda body: {"summary": body["text"].upper()})
    shouter = await imported(cat, "openapi", document=shouting_service(service.url))
    card = {"name": "Zones", "skills": [{"id": "zone", "description": "Tells a time's zone."}]}
    async with (
        bridge(ann, tmp_path, clock["manifest"], TIME) as process,
        a2a_agent(tell_zone, card) as agent,
        counter.serving(market.url, dan.key),
    ):
        zones = await imported(bob, "a2a", agent.url)
        await until_logged(process, "Serving ann/")
        time, loud = fields_of(clock, "output")["timezone"], fields_of(shouter, "output")["summary"]
        steps = [
            {"id": "time", "capability": ids_of(clock)["get_current_time"]},
            {
                "id": "zone",
                "capability": ids_of(zones)["zone"],
                "bind": {"message": f"time.{time}"},
            },
            {"id": "loud", "capability": ids_of(shouter)["shout"], "bind": {"text": "zone.reply"}},
            {"capability": "text.count_words", "bind": {"text": f"loud.{loud}"}},
        ]
        given = {fields_of(clock, "input")["timezone"]: "Asia/Tokyo"}
        task = await customer.task(workflow=steps, input=given)
        process.terminate()
        await process.wait()
    assert task["status"] == "completed", task
    assert (task["output"][loud], task["output"]["word_count"]) == ("IT IS TIME IN ASIA/TOKYO", 5)
    assert task["output"]["timezone"] == "Asia/Tokyo"
    assert task["charge"]["total"] == "0.400000"
    assert [(await each.balance())["earnings"] for each in developers] == ["0.085000"] * 4
