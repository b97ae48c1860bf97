"""`piecework up` behind a real Caddy, by the manual's steps, and a seller on another host."""

import asyncio
import json
import os
import re
import shlex
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import psutil
import pytest

from benchmarks.chaos.network import plain_environment
from piecework.sdk.agent.nats_connection import NatsConnection
from piecework.sdk.errors import Unreachable
from piecework.server.bus.subjects import Address
from piecework.server.embedded.daemon import CannotStart
from piecework.server.embedded.installer import cache_directory
from piecework.server.embedded.services import embedded_services
from piecework.server.main import listen
from piecework_schemas.limits import SIGN_IN_TRIES_PER_ADDRESS
from tests.cli.terminal import piecework
from tests.harness import eventually
from tests.harness.hosts import OFFLINE_CADDY, caddy, two_hosts
from tests.harness.servers import PIECEWORK, end, free_port
from tests.manual.examples import ROOT, commands, examples
from tests.servers.test_sdk_wheel import PROJECT, Install

#: It does not finish until the test has read its first piece.
STORYTELLER = '''
import asyncio, os
from piecework import Agent

agent = Agent("teller", version="1.0.0", description="Tells stories.")

@agent.capability("story.tell", streams="reply", price="0.01")
async def tell(message: str):
    """Tells a story."""
    yield "Once "
    while not os.path.exists("heard"):
        await asyncio.sleep(0.05)
    yield message * 9_000
'''
#: It prints what NATS says to an agent that subscribes to all, and to one with no credentials.
OVERREACH = """
import asyncio, json, sys
from piecework.sdk.agent.nats_connection import login_options
from piecework.sdk.agent.nats_websocket import WebSocketClient

async def main(issued):
    errors, agent, stranger = asyncio.Queue(), WebSocketClient(), WebSocketClient()
    options = {"allow_reconnect": False, "error_cb": errors.put}
    await agent.connect(issued["urls"], **options, **login_options(issued["jwt"], issued["seed"]))
    await agent.subscribe(">")
    print(await errors.get())
    await asyncio.gather(stranger.connect(issued["urls"], **options), return_exceptions=True)
    print(await errors.get())

asyncio.run(main(json.loads(sys.argv[1])))
"""


class Terminal:
    """A shell on one host, with a home of its own."""

    def __init__(self, host, folder, stack, **programs):
        self.host, self.folder, self._stack, self._programs = host, folder, stack, programs
        inherited = plain_environment().items()
        self.variables = {k: v for k, v in inherited if not k.startswith(("XDG_", "PYTHONPATH"))}
        self.variables |= {"HOME": str(folder)}

    async def start(self, line, stdout=None, **variables):
        """It runs until the test ends, and what it prints is shown if the test fails."""
        process = await self._spawn(line, variables, stdout=stdout, limit=2**23)
        self._stack.push_async_callback(_stop, process)
        return process

    async def run(self, line, exits=0, **variables):
        process = await self._spawn(line, variables, stdout=PIPE, stderr=STDOUT)
        self._stack.push_async_callback(end, process)
        printed = (await asyncio.wait_for(process.communicate(), 120))[0].decode()
        assert exits in (None, process.returncode), printed
        return printed

    async def curl(self, arguments, **options):
        return await self.run(f"curl -sS --interface {self.host.address} {arguments}", **options)

    def _spawn(self, line, variables, **streams):
        name, *arguments = shlex.split(line)
        options = {"cwd": self.folder, "env": self.variables | variables}
        command, options = self.host.launch([self._programs.get(name, name), *arguments], options)
        return asyncio.create_subprocess_exec(*command, **options, **streams)


async def _stop(process):
    with suppress(ProcessLookupError):
        process.terminate()
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 30)
    await end(process)


@pytest.fixture
def hosts(capsys):
    with two_hosts() as (pair, obstacle):
        if obstacle:
            with capsys.disabled():
                print(f"\nThe proxy's test runs on loopback, with no namespaces: {obstacle}")  # noqa: T201
        yield pair


def manual_for(server):
    """The public URL, the Caddyfile and the commands. Only loopback needs other ports."""
    text = "\0".join(text for _, text in examples(ROOT / "docs/going-public.md"))
    name = server.address
    if not server.keeper:
        name, port, nats_port = f"{name}:{free_port()}", free_port(), free_port()
        text = text.replace(":8400", f":{port}").replace(":9400", f":{nats_port}")
        text = text.replace("piecework up", f"piecework up --port {port} --nats-port {nats_port}")
    caddyfile, *shell = text.replace("market.example", name).split("\0")
    return f"https://{name}", OFFLINE_CADDY % server.address + caddyfile, commands("".join(shell))


def listening_addresses(process):
    """Of `up`, NATS and PostgreSQL, from the kernel's tables for the host that they are on."""
    family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
    held = set()
    for link in (link for each in family for link in Path(f"/proc/{each.pid}/fd").glob("*")):
        with suppress(OSError):
            held.add(str(link.readlink()))
    tables = (Path(f"/proc/{root.pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return [row[1][:-5] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


async def test_one_port_serves_customers_and_remote_agents(services, hosts, tmp_path_factory):
    url, caddyfile, (up, proxy, sign_up, init, run, doctor) = manual_for(hosts[0])
    local_url = "http://" + re.search(r"reverse_proxy (127\S+)", caddyfile)[1]
    sdk = Install(tmp_path_factory.mktemp("seller"))
    sdk.add_oldest(PROJECT["dependencies"])
    async with AsyncExitStack() as stack:
        home, python = tmp_path_factory.mktemp("server"), sdk.program.with_name("python")
        server = Terminal(hosts[0], home, stack, piecework=PIECEWORK, caddy=caddy())
        remote = Terminal(hosts[1], sdk.folder, stack, piecework=sdk.program, python=python)
        authority = str(home / ".local/share/caddy/pki/authorities/local/root.crt")
        for terminal in (server, remote):
            terminal.variables |= {"SSL_CERT_FILE": authority, "CURL_CA_BUNDLE": authority}
        (home / "Caddyfile").write_text(caddyfile)
        cache = str(cache_directory(os.environ, print))
        marketplace = await server.start(up, stdout=PIPE, PIECEWORK_CACHE=cache)
        await asyncio.wait_for(marketplace.stdout.readuntil(b"As operator: https://"), 300)
        await server.start(proxy)

        async def is_ready():
            return '"ok"' in await remote.curl(f"{url}/readyz", exits=None)

        await eventually(is_ready, seconds=120)
        key = (home / ".piecework/operator.key").read_text().strip()
        as_operator = f"-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'"

        async def api(path, body=None):
            data = f"-d {shlex.quote(json.dumps(body))}" if body else ""
            return json.loads(await remote.curl(f"{as_operator} {data} {url}{path}"))

        for line in (sign_up, init):
            await remote.run(line)
        await remote.start(run)
        (sdk.folder / "teller.py").write_text(STORYTELLER)
        await remote.start("piecework run teller.py")
        local = {"PIECEWORK_URL": local_url, "PIECEWORK_API_KEY": key}
        await server.run("piecework init")
        await server.start("piecework run agent.py", **local)

        async def are_all_serving():
            await asyncio.sleep(0.5)  # Each look starts a program.
            return sum(each["available"] for each in (await api("/v1/agents"))["items"]) == 3

        await eventually(are_all_serving, seconds=120)
        assert f"log in at {url.replace('https', 'wss')}/nats" in await remote.run(doctor)
        assert "log in at nats://127.0.0.1:" in await server.run(doctor, **local)
        assert listening_addresses(marketplace) == ["0100007F"] * 4

        await api("/v1/accounts/operator/credits", {"amount": "1", "reason": "To try it"})
        counters = [
            each for each in (await api("/v1/agents"))["items"] if "teller" not in each["name"]
        ]
        for listing in counters:
            order = {"capability": "text.count_words", "input": {"text": "word " * 200_000}}
            (sdk.folder / "order.json").write_text(json.dumps(order | {"agent": listing["name"]}))
            waiting = f"{as_operator} -H 'Prefer: wait=60' -d @order.json {url}/v1/tasks"
            task = json.loads(await remote.curl(waiting))
            assert task["output"] == {"word_count": 200_000}
            assert task["charge"]["total"] == "0.001000"

        story = {
            "capability": "story.tell",
            "input": {"message": "昔々、"},
            "agent": "acme/teller",
        }
        path = f"/v1/tasks/{(await api('/v1/tasks', story))['id']}"
        events = (await remote.start(f"curl -sSN {as_operator} {url}{path}/events", PIPE)).stdout
        async with asyncio.timeout(60):
            await events.readuntil(b"Once ")
            (sdk.folder / "heard").touch()
            await events.read()
        told = await api(path)  # It is large enough to go over a connection of its own.
        assert told["output"] == {"reply": "Once " + "昔々、" * 9_000}, told["error"]

        issued = await api(f"/v1/agents/{counters[1]['name']}/credentials", {"version": "1.0.0"})
        refusals = await remote.run(shlex.join(["python", "-c", OVERREACH, json.dumps(issued)]))
        assert re.search(
            "permissions violation.*authorization violation", refusals.lower(), re.DOTALL
        )

        assert (await api("/.well-known/oauth-authorization-server"))["issuer"] == url
        assert f'resource_metadata="{url}/' in await remote.curl(f"-i -X POST {url}/mcp")
        signed_in = await remote.curl(
            f"-i {(await api('/v1/sign-in-links', {'account': None}))['url']}"
        )
        assert re.search(r"set-cookie: __Host-piecework_session.*; Secure", signed_in)

        # A visitor uses up its tries, in another's name, and only it is refused.
        taken = f"""-d '{{"name": "acme"}}' {url}/v1/sign-up"""
        forged = f"-H 'X-Forwarded-For: {server.host.address}'"
        await remote.curl(f"{forged} {taken}{f' {url}/v1/sign-up' * SIGN_IN_TRIES_PER_ADDRESS}")
        assert json.loads(await remote.curl(taken))["code"] == "rate_limited"
        assert json.loads(await server.curl(taken))["code"] == "conflict"
        assert (await api("/v1/audit"))["ok"]


async def test_a_proxy_that_does_not_pass_nats_on_is_named(deployment, market):
    astray = await deployment.start(nats_public_url=f"{market.url.replace('http', 'ws')}/nats")
    issued = astray.inner.bus.credentials(Address("version", "key", "instance"))

    with pytest.raises(Unreachable, match=r"HTTP 404.*does not pass this address on"):
        await NatsConnection(issued).open(None, None, None)


def test_a_wrong_address_or_a_busy_port_is_refused(services, tmp_path):
    up = f"up --home {tmp_path} --port 0 --public-url"
    assert "like https://market.example" in piecework(f"{up} market.example", exits=1).output
    with listen("127.0.0.1", 0) as rival:
        port = rival.getsockname()[1]
        with (
            pytest.raises(CannotStart, match="--nats-port"),
            embedded_services(tmp_path, print, port),
        ):
            pass
