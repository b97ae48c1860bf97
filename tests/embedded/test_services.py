"""The embedded servers: starting, stopping, refusing, and recovering from a killed owner."""

import asyncio
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from piecework.server.embedded.services import embedded_services
from piecework_schemas.errors import PieceworkError

OWNER = """
import pathlib, signal, sys
from piecework.server.embedded.services import embedded_services

signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with embedded_services(pathlib.Path(sys.argv[1]), lambda line: None) as services:
    print(services.database_url, services.nats_url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def stopped_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("stopped")
    with embedded_services(home, print):
        return home


@pytest.fixture
def home(stopped_home, tmp_path):
    """A home that has been used before. Copying one is quicker than making one."""
    yield shutil.copytree(stopped_home, tmp_path / "home")
    shutil.rmtree(tmp_path / "home")


@contextmanager
def owner_process(home):
    command = [sys.executable, "-c", OWNER, home]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as owner:
        yield owner, *owner.stdout.readline().split()


@asynccontextmanager
async def connected(url, **options):
    connection = await asyncpg.connect(url, **options)
    try:
        yield connection
    finally:
        await connection.close()


async def fetch(url, query):
    async with connected(url) as connection:
        return await connection.fetchval(query)


async def remember(url, word):
    await fetch(url, f"CREATE TABLE memory AS SELECT '{word}' AS word")


async def recall(url):
    return await fetch(url, "SELECT word FROM memory")


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def postmaster_pid(home):
    return int((home / "postgres/postmaster.pid").read_text().split()[0])


def refusal(home):
    with pytest.raises(PieceworkError) as refused, embedded_services(home, print):
        pass
    return refused.value.detail


async def test_a_new_home_works_under_a_private_directory_with_an_awkward_name(tmp_path):
    private = tmp_path / "private"
    private.mkdir(mode=0o700)
    home = private.joinpath('it\'s "$HOME" 名前 é', *["long " * 40] * 6)
    lines = []
    with embedded_services(home, lines.append) as services:
        await fetch(services.database_url, "CREATE DATABASE another")
        async with connected(services.database_url, database="another") as connection:
            await connection.execute("CREATE EXTENSION vector")
            assert await connection.fetchval("SELECT '[0,0]'::vector <-> '[3,4]'") == 5
    assert [line.split()[0] for line in lines[-3:]] == ["Starting", "Initialising", "Starting"]
    assert (home / "postgres/PG_VERSION").is_file()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


async def test_a_restart_keeps_the_data_the_keys_and_the_nats_port(home):
    with embedded_services(home, print) as first:
        await remember(first.database_url, "kept")
    with embedded_services(home, print) as second:
        assert await recall(second.database_url) == "kept"
    assert (second.nats_url, second.nats_account_seed) == (first.nats_url, first.nats_account_seed)


async def test_leaving_stops_both_servers_though_clients_are_connected(home):
    with embedded_services(home, print) as services:
        connection = await asyncpg.connect(services.database_url)
        await connection.execute("BEGIN")
        assert is_listening(services.nats_url)
    connection.terminate()
    assert not is_listening(services.database_url)
    assert not is_listening(services.nats_url)
    assert "database system is shut down" in (home / "postgres.log").read_text()


async def test_two_homes_run_side_by_side_though_both_last_used_one_port(home, stopped_home):
    with embedded_services(stopped_home, print) as one, embedded_services(home, print) as other:
        await remember(other.database_url, "other")
        assert await fetch(one.database_url, "SELECT to_regclass('memory')") is None
        assert one.nats_url != other.nats_url


async def test_a_second_use_of_a_home_is_refused_and_harms_nothing(home):
    with embedded_services(home, print) as services:
        assert f"already running in {home}" in refusal(home)
        assert await fetch(services.database_url, "SELECT 1") == 1
        assert services.failure() is None


async def test_postgres_is_private_and_durable(stopped_home):
    with embedded_services(stopped_home, print) as services:
        url = services.database_url
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(url, password="wrong")
        names = ["listen_addresses", "unix_socket_directories", "fsync", "synchronous_commit"]
        settings = await asyncio.gather(*(fetch(url, f"SHOW {name}") for name in names))
    assert settings == ["127.0.0.1", "", "on", "on"]
    files = [each for each in stopped_home.iterdir() if each.is_file()]
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o600}


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
async def test_the_data_survives_a_killed_owner(home, kill):
    with owner_process(home) as (owner, database_url, nats_url):
        await remember(database_url, "survived")
        kill(owner.pid, signal.SIGKILL)
    with embedded_services(home, print) as services:
        assert await recall(services.database_url) == "survived"
        assert services.nats_url == nats_url


def test_the_servers_do_not_outlive_a_killed_owner(home):
    with owner_process(home) as (owner, *urls):
        assert all(map(is_listening, urls))
        owner.kill()
    eventually(lambda: not any(map(is_listening, urls)))


async def test_ctrl_c_reaches_only_the_owner(home):
    with owner_process(home) as (owner, database_url, nats_url):
        os.killpg(owner.pid, signal.SIGINT)
        assert owner.stdout.readline() == "interrupted\n"
        assert await fetch(database_url, "SELECT 1") == 1
        assert is_listening(nats_url)


async def test_a_crash_is_reported_and_recovered_from_though_its_pid_was_reused(home):
    with embedded_services(home, print) as services:
        await remember(services.database_url, "committed")
        crashed = postmaster_pid(home)
        os.kill(crashed, signal.SIGKILL)
        failure = eventually(services.failure)
    assert failure.startswith("PostgreSQL was killed by signal 9")
    assert "ready to accept connections" in failure

    pid_file = home / "postgres/postmaster.pid"
    same_user = {"user": pid_file.stat().st_uid}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **same_user) as stranger:
        pid_file.write_text(pid_file.read_text().replace(str(crashed), str(stranger.pid), 1))
        with embedded_services(home, print) as services:
            assert await recall(services.database_url) == "committed"
        assert stranger.poll() is None


def test_a_port_lost_to_another_program_is_replaced(home):
    with socket.socket() as rival:
        lines = []

        def take_the_port(line):
            if line == "Starting NATS" and line not in lines:
                rival.bind(("127.0.0.1", int((home / "nats.port").read_text())))
                rival.listen()
            lines.append(line)

        (home / "nats.port").unlink()
        with embedded_services(home, take_the_port) as services:
            assert urlsplit(services.nats_url).port != rival.getsockname()[1]
            assert services.failure() is None


async def test_lost_secrets_are_made_again(home):
    (home / "postgres.password").unlink()
    (home / "nats.seed").unlink()
    with embedded_services(home, print) as services:
        assert await fetch(services.database_url, "SELECT 1") == 1
        assert is_listening(services.nats_url)


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("postgres/PG_VERSION", "15\n", "made by PostgreSQL 15"),
        ("postgres/postgresql.conf", "nonsense = 1\n", 'parameter "nonsense"'),
        ("nats.seed", "nonsense", "nats.seed is damaged"),
        ("nats.conf", "nonsense: 1\n", "NATS exited with status 1"),
    ],
)
def test_a_home_that_cannot_start_says_why(home, file, content, expected):
    (home / file).write_text(content)
    assert expected in refusal(home)


def test_a_file_is_no_home(tmp_path):
    (tmp_path / "file").touch()
    assert "choose another --home" in refusal(tmp_path / "file")


def test_a_warm_start_does_not_load_the_installer(home):
    script = OWNER + "print('rattler' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, home], input=b"")
    assert output.endswith(b"False\n")
