"""A database that is late, full, or replaced by its replica. docs/faults.md does it under load."""

import asyncio
import json
from contextlib import ExitStack
from types import SimpleNamespace

import asyncpg
import httpx
import pytest

from benchmarks.chaos.cluster import installed_programs
from benchmarks.chaos.network import Network
from benchmarks.chaos.replicas import Replicas
from piecework.cli.exit_codes import ExitCode
from piecework.server.db.connections import Connection
from piecework.server.db.database import Database, is_outage
from piecework.server.db.urls import for_asyncpg, for_libpq
from piecework.server.embedded import postgres
from piecework.server.embedded.daemon import Progress
from tests.cli.terminal import piecework
from tests.harness import Market, eventually, ok, problem
from tests.harness.servers import PIECEWORK, clean_environment, end, free_port

WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%{}%'"


def detail_of_503(response):
    assert problem(response) == (503, "unavailable")
    return response.json()["detail"]


@pytest.fixture
def databases(tmp_path):
    with ExitStack() as stack:
        yield Replicas(tmp_path, stack, installed_programs()[0], Network())


@pytest.fixture
async def early_server(deployment, market, databases, tmp_path):
    """`piecework serve`, started before its database. Its log is in `log`."""
    port, log = free_port(), tmp_path / "serve.log"
    settings = deployment.settings(database_url=databases.url, home=f"{tmp_path}/b")
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *(PIECEWORK, "serve", f"--port={port}"),
            env=clean_environment() | settings.to_environment(),
            stdout=output,
            stderr=output,
        )
    server = Market(f"http://127.0.0.1:{port}", market.host)
    server.log, server.process = log, process
    yield server
    await server.http.aclose()
    await end(process)


@pytest.mark.timeout(240)
async def test_a_server_waits_for_its_database_and_follows_a_failover(databases, early_server):
    server = early_server
    await eventually(lambda: "Waiting for the database" in server.log.read_text(), 60)
    assert (await server.http.get("/livez")).status_code == 200
    assert "waiting for its database" in detail_of_503(await server.http.get("/readyz"))

    await databases.start()
    await eventually(server.is_healthy, 60)
    seller, customer = await server.account("acme"), await server.account("alice", "1.00")
    await seller.sell(ok(word_count=3))
    acknowledged = await customer.task(key="first")

    # The second order reaches the primary alone, which shows it once it has restarted.
    old, replica = databases.primary, databases.replica
    await replica.process.kill()
    ordering = asyncio.create_task(customer.order(key="second", wait=0))
    await eventually(lambda: old.ask(WAITING.format("open_tasks")))
    await old.process.kill()
    await old.process.start()
    assert await old.ask("SELECT true FROM tasks WHERE idempotency_key = 'second'")
    answers = await asyncio.gather(ordering, customer.get("/v1/tasks"))
    assert [answer.status_code for answer in answers] == [503, 503]

    old.process.pause()
    await replica.process.start()
    await databases.promote()
    await eventually(server.is_healthy)
    assert await customer.task(key="first") == acknowledged
    assert (await customer.task(key="second"))["status"] == "completed"
    assert (await customer.balance())["available"] == "0.800000"

    old.process.resume()
    await databases.rejoin()
    assert (await customer.task())["status"] == "completed"
    await refuses_to_report_a_commit_without_its_replica(databases)
    await forgets_a_key_that_the_database_lost(databases.primary, server, customer)
    assert (await server.audit())["ok"]
    server.process.terminate()
    assert await server.process.wait() == 0
    assert '"error"' not in server.log.read_text()


async def refuses_to_report_a_commit_without_its_replica(databases):
    """Neither when its caller gives up, nor when an administrator cancels its wait."""
    node, database = databases.primary, Database(databases.url)
    await node.ask("CREATE TABLE words (word text)")
    connections = {"abandoned": await database.connect(), "cancelled": await database.connect()}
    databases.replica.process.pause()
    commits = {
        word: asyncio.create_task(connection.execute(f"INSERT INTO words VALUES ('{word}')"))
        for word, connection in connections.items()
    }
    await eventually(lambda: node.ask(WAITING.format("abandoned")))
    commits["abandoned"].cancel()
    backend = await eventually(lambda: node.ask(WAITING.format("cancelled")))
    await node.ask(f"SELECT pg_cancel_backend({backend})")

    assert is_outage((await asyncio.gather(*commits.values(), return_exceptions=True))[1])
    is_shown = "SELECT true FROM words WHERE word = 'abandoned'"
    assert not await node.ask(is_shown)
    databases.replica.process.resume()
    await eventually(lambda: node.ask(is_shown))


async def forgets_a_key_that_the_database_lost(node, server, customer):
    """As after the promotion of an asynchronous replica that was behind."""
    await eventually(server.is_healthy)
    lost = await customer.new_key()
    await lost.balance()
    await node.ask(
        f"DELETE FROM api_keys WHERE id = '{lost.key_id}'",
        "UPDATE changes SET revision = 0 WHERE revision = (SELECT max(revision) FROM changes)",
    )

    async def is_refused():
        try:
            return (await lost.get("/v1/balance")).status_code == 401
        except httpx.TransportError:
            return False

    await eventually(is_refused, 60)


async def test_a_stream_and_a_result_outlast_an_outage(
    deployment, services, market, seller, customer, caplog
):
    name, release = deployment.database_url.rpartition("/")[2], asyncio.Event()

    async def slowly(_):
        await release.wait()
        return ok(word_count=3)

    agent, task = await seller.sell(slowly), await customer.task(wait=0)
    await eventually(lambda: agent.calls)
    login = {"Authorization": f"Bearer {customer.key}"}
    admin = await asyncpg.connect(services.database_url)
    async with market.http.stream("GET", f"/v1/tasks/{task['id']}/events", headers=login) as stream:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name
        )
        await eventually(lambda: "PostgreSQL is away" in caplog.text)
        market.inner.watcher._wake([task["id"]])
        release.set()
        await eventually(lambda: caplog.text.count("did not take a batch") > 1)
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await admin.close()
        last = json.loads((await stream.aread()).rpartition(b"data: ")[2])

    assert (last["type"], last["status"], len(agent.calls)) == ("task", "completed", 1)


async def test_a_connection_closed_between_two_round_trips_is_an_outage(deployment, monkeypatch):
    connection, prepare = (
        await Database(deployment.database_url).connect(),
        Connection._get_statement,
    )

    async def prepare_and_close(self, *arguments, **options):
        statement = await prepare(self, *arguments, **options)
        self.terminate()
        return statement

    monkeypatch.setattr(Connection, "_get_statement", prepare_and_close)
    (error,) = await asyncio.gather(connection.fetch("SELECT 1"), return_exceptions=True)
    monkeypatch.undo()
    assert is_outage(error)


def test_a_wrong_password_is_not_waited_for(deployment, tmp_path):
    url = deployment.database_url.replace("@", "wrong@")
    environment = deployment.settings(database_url=url).to_environment()
    said = piecework(
        f"serve --port 0 --home {tmp_path}", exits=ExitCode.TRY_LATER, **environment
    ).stderr
    assert "password authentication failed" in said


@pytest.mark.parametrize("hosts", ["//u:p@a:1,b:2/d", "//u:p@/d?host=a,b&port=1,2"])
def test_several_hosts_mean_the_writable_one(hosts):
    first, second = for_asyncpg(url := f"postgresql:{hosts}")
    assert "@a:1/" in first or "host=a&port=1&" in first
    assert "@b:2/" in second or "host=b&port=2&" in second
    assert all("target_session_attrs=read-write" in each for each in (first, for_libpq(url)))


async def test_a_full_disk_is_named_and_costs_nobody(sql, seller, customer, caplog):
    async def fill(table):
        await sql.execute(f"CREATE TRIGGER fill BEFORE INSERT ON {table} EXECUTE FUNCTION fill()")

    await sql.execute("""
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'
    """)
    agent = await seller.sell(ok(word_count=3))
    await fill("charge_rows")
    task = await customer.task(wait=0)
    await eventually(lambda: caplog.text.count("did not take a batch") > 6)
    await fill("holds")
    refused = await customer.order()

    assert "disk is full" in detail_of_503(refused)
    assert (await customer.read(f"/v1/tasks/{task['id']}"))["output"] == {}
    await sql.execute("DROP FUNCTION fill CASCADE")
    assert (await customer.wait_for(task))["status"] == "completed"
    assert len(agent.calls) == 1
    assert (await customer.balance())["available"] == "0.900000"


async def test_the_database_of_up_is_started_again_only_after_a_full_disk(tmp_path, monkeypatch):
    said, room = [], SimpleNamespace(free=0)
    programs, progress = installed_programs()[0], Progress(said.append)
    with postgres.launch_postgres(tmp_path / "postgres", programs, progress) as server:
        server.wait_until_ready(progress)
        monkeypatch.setattr(postgres.shutil, "disk_usage", lambda _: room)
        server.process.terminate()
        server.process.wait()
        assert (server.supervise(), server.supervise()) == (None, None)
        assert "".join(said).count("waits for room") == 1

        room.free = 10**9
        assert (server.supervise(), server.process.poll()) == (None, None)
        await eventually(server.accepts_connections)

        def fill_and_make_room():
            for room.free in (0, 10**9):
                assert server.supervise() is None

        first = server.process
        fill_and_make_room()
        assert server.process is first

        # A shutdown that waits for a client is alive and refuses others, as a hung recovery does.
        client = await asyncpg.connect(server.url)
        first.terminate()
        await eventually(lambda: not server.accepts_connections())
        assert first.poll() is None
        fill_and_make_room()
        client.terminate()
        await eventually(server.accepts_connections)

        server.process.terminate()
        server.process.wait()
        assert "Its log" in server.supervise()
