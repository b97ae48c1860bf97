"""`piecework demo`, `up` and `serve`, as an operator runs them."""

import asyncio
import json
import os
import re
import shlex
import socket
import stat
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from piecework import Agent
from piecework.cli.main import main
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import nats_program
from piecework.server.main import listen, shared_listener
from tests.harness import OPERATOR_KEY, Market, Party, eventually, never, ok
from tests.harness.endpoints import endpoint_host
from tests.harness.metrics import scrape
from tests.harness.servers import PIECEWORK, clean_environment, end, free_port


async def start(*command, stderr=asyncio.subprocess.STDOUT, **environment):
    return await asyncio.create_subprocess_exec(
        *map(str, command),
        env=clean_environment() | environment,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
    )


async def run(*command, **environment):
    process = await start(*command, **environment)
    return (await process.communicate())[0].decode(), process.returncode


def run_here(*line, **environment):
    """For a command that starts nothing."""
    cleared = dict.fromkeys(os.environ.keys() - clean_environment().keys())
    options = {"env": cleared | environment, "catch_exceptions": False}
    ran = CliRunner().invoke(main, list(map(str, line)), **options)
    return ran.output, ran.exit_code


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def are_gone(pids):
    def state(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]

    return all(state(pid) in (None, "Z") for pid in pids)


@pytest.fixture
async def up(tmp_path):
    """Starts `piecework up` on one home and one port, as often as it is called."""
    port = free_port()

    async def started(*options, **environment):
        command = (PIECEWORK, "up", "--home", tmp_path / "my home", "--port", port, *options)
        market = Market(f"http://127.0.0.1:{port}", host)
        market.process = await start(*command, **environment)
        stack.push_async_callback(end, market.process)
        stack.push_async_callback(market.http.aclose)
        await eventually(market.is_healthy, seconds=120)
        return market

    async with endpoint_host() as host, AsyncExitStack() as stack:
        yield started


async def test_the_demo_prints_one_json_value_for_programs():
    text, code = await run(PIECEWORK, "demo", "--json", stderr=None)
    shown = json.loads(text)
    assert [task["status"] for task in shown["tasks"]] == ["completed"] * 3
    assert shown["quarantine"]["agent"] == "shady/lucky-seven"
    assert (code, shown["audit"]["ok"]) == (0, True)


def test_a_worker_that_starts_does_not_make_the_shared_socket_block():
    with listen("127.0.0.1", 0) as first, first.dup():
        assert not os.get_blocking(first.fileno())
        with shared_listener(os.dup(first.fileno())) as second, second.dup():
            assert not os.get_blocking(first.fileno())


def test_up_finds_a_taken_port_before_it_makes_a_home(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        text, code = run_here("up", "--home", tmp_path / "home", "--port", port)
    assert (code, "--port" in text, (tmp_path / "home").exists()) == (1, True, False), text


def check_that_it_keeps_its_home_and_its_socket(market, home):
    port = int(market.url.rpartition(":")[2])
    text, code = run_here("up", "--home", home, "--port", port)
    assert (code, "(cannot_start): Another Piecework is already running" in text) == (1, True), text
    assert holds_listener(market.process.pid, port)
    assert not any(holds_listener(pid, port) for pid in descendants(market.process.pid))


def holds_listener(pid, port):
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    inode = next(row[9] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A")
    held = set()
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                held.add(descriptor.readlink().name)
    return f"socket:[{inode}]" in held


async def test_up_serves_the_examples_and_stops_all_that_it_started(up, tmp_path):
    market = await up("--examples", "--workers", "2")
    home, page = tmp_path / "my home", tmp_path / "page.html"
    page.write_text(
        "<title>Caf\u00e9</title><p>Open from nine until the bread is gone.</p>", "utf-16"
    )

    call = shlex.join([PIECEWORK, "call", "page.extract", f"page_html=@{page}", "--json"])
    text, code = await run("sh", "-c", f". {shlex.quote(str(home / 'demo.env'))} && {call}")

    assert (code, json.loads(text)["output"]["page_title"]) == (0, "Caf\u00e9")
    key_file = home / "operator.key"
    for secret in (key_file, home / "secret.key"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert (await Party(market, "operator", key_file.read_text().strip()).read("/v1/audit"))["ok"]
    operator = Party(market, "operator", key_file.read_text().strip())

    async def is_counted_by_both_workers():
        counts = (await scrape(operator)).by("worker", "task_seconds_count")
        return sorted(counts.values()) == [0, 1]

    await eventually(is_counted_by_both_workers)
    started = descendants(market.process.pid)
    assert len(started) >= 4
    market.process.terminate()
    printed = (await market.process.communicate())[0].decode()
    assert (market.process.returncode, "Traceback" in printed) == (0, False), printed
    assert key_file.read_text().strip() not in printed
    assert f"page_html=@{shlex.quote(str(home / 'page.html'))}" in printed
    assert re.findall(rf"As (\w+): {market.url}/sign-in/\S+", printed) == ["demo", "operator"]
    assert "credits and manual payouts" in printed
    assert "Tide mill" in (home / "page.html").read_text()
    await eventually(lambda: are_gone(started))


async def test_after_sigkill_the_same_command_recovers_its_tasks_and_keeps_its_home(up, tmp_path):
    settings = {
        "PIECEWORK_OPERATOR_KEY": OPERATOR_KEY,
        "PIECEWORK_ALLOW_PRIVATE_ENDPOINTS": "1",
        "PIECEWORK_LEASE_SECONDS": "2",
    }
    market = await up("--workers", "2", **settings)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    agent = await seller.sell(never, timeout_seconds=120)
    task = await customer.task(wait=0)
    await eventually(lambda: agent.calls)

    started = descendants(market.process.pid)
    market.process.kill()
    await eventually(lambda: are_gone(started))
    agent.answer = ok(word_count=3)
    market = await up(**settings)

    assert (await customer.at(market).wait_for(task))["status"] == "completed"
    assert (await customer.at(market).balance())["available"] == "0.900000"
    assert (await market.audit())["ok"]
    check_that_it_keeps_its_home_and_its_socket(market, tmp_path / "my home")


@pytest.mark.parametrize("is_roomy", [True, False], ids=["as written", "with a small max_payload"])
async def test_serve_runs_on_the_operators_own_nats(deployment, tmp_path, is_roomy):
    progress, port = Progress(print), free_port()
    environment = clean_environment()
    program = nats_program(Cache(cache_directory(environment, print), progress), environment)
    assert run_here("nats-config", tmp_path / "keys")[1] == 0
    assert "never replaced" in run_here("nats-config", tmp_path / "keys")[0]
    config = tmp_path / "keys" / "nats.conf"
    seed = (tmp_path / "keys" / "account.seed").read_text().strip()
    if not is_roomy:
        config.write_text(config.read_text().partition("max_payload")[0])
    nats = await start(program, "--addr", "127.0.0.1", "--port", port, "--config", config)
    agent = Agent("counter", version="1", description="Counts words.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10")
    def count(text: str):
        """Counts the words in a text."""
        return {"word_count": len(text.split())}

    try:
        market = await deployment.start(nats_url=f"nats://127.0.0.1:{port}", nats_account_seed=seed)
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        async with agent.serving(market.url, seller.key):
            assert (await customer.task())["output"] == {"word_count": 3}
            large = await customer.task(input={"text": "word " * 300_000})
        assert large["status"] == ("completed" if is_roomy else "failed")
        assert is_roomy or "too large for NATS" in large["error"]["detail"]
        await end(nats)
        await eventually(lambda: is_unhealthy(market))
    finally:
        await end(nats)


async def is_unhealthy(market):
    return (await market.http.get("/health")).status_code == 503


def test_a_mistake_in_the_set_up_gets_a_sentence(tmp_path):
    own = {"PIECEWORK_DATABASE_URL": "postgresql://127.0.0.1/x", "PIECEWORK_NATS_URL": "127.0.0.1"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken = listener.getsockname()[1]
        for environment, words in [
            ({}, "PIECEWORK_DATABASE_URL is not set"),
            (own | {"PIECEWORK_OPERATOR_KEY": "short"}, "PIECEWORK_OPERATOR_KEY"),
            (own | {"PIECEWORK_TAKE_PERCENT": "101"}, "0 to 100"),
            (own, "--port"),
        ]:
            text, code = run_here("serve", "--home", tmp_path, "--port", taken, **environment)
            assert (code, words in text) == (1, True), text
