"""PostgreSQL, three NATS nodes, three servers and two hosts of agents, all on loopback."""

import asyncio
import os
import secrets
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import aiohttp
import asyncpg
from msgspec.structs import replace

from benchmarks.chaos.members import Member, reserve_port
from piecework.server.embedded import postgres
from piecework.server.embedded.daemon import LOOPBACK, Log, Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, nats_program
from piecework.server.embedded.postgres import postgres_programs
from piecework.server.settings import Settings
from piecework_schemas.money import Money

SERVERS = NODES = 3
HOSTS = 2
#: The timers are shorter than the defaults, so that a fault of seconds outlasts them.
LEASE_SECONDS = 3
_TIMERS = {"heartbeat_seconds": 1, "silence_seconds": 10, "drain_seconds": 2}
_ROOT = Path(__file__).parents[2]


class Cluster:
    """Building one starts nothing. Whatever is started later is ended by `stack`."""

    def __init__(self, home: Path, stack: ExitStack, stripe_settings: dict[str, str]) -> None:
        self.home = home
        self._stack = stack
        self._cache = Cache(cache_directory(os.environ, print), Progress(print))
        self.server_ports = [reserve_port(stack) for _ in range(SERVERS)]
        self.database, database_url = self._postgres()
        self.nodes, nats_url = self._nats()
        settings = Settings(
            database_url=database_url,
            nats_url=nats_url,
            nats_account_seed=account_seed(home),
            operator_key=secrets.token_hex(16),
            home=str(home),
            lease_seconds=LEASE_SECONDS,
            topup_minimum=Money.parse("0.01"),
        )
        self.settings = replace(settings, **_TIMERS, **stripe_settings)
        self.servers = [self._server(n, port) for n, port in enumerate(self.server_ports, 1)]
        self.hosts: list[Member] = []

    def url_of(self, server: Member) -> str:
        return f"http://{LOOPBACK}:{self.server_ports[self.servers.index(server)]}"

    def add_hosts(self, url: str, sellers_keys: dict[str, str]) -> None:
        keys = {f"{name.upper()}_KEY": key for name, key in sellers_keys.items()}
        environment = _environment() | keys | {"PIECEWORK_URL": url}
        for number in range(1, HOSTS + 1):
            log = self._log(f"agents-{number}")
            command = [sys.executable, "-m", "benchmarks.chaos.agents", str(self.home)]
            member = Member(log, command, _Greetings(log).has_new, env=environment, cwd=_ROOT)
            self.hosts.append(self._discarded(member))

    def _postgres(self) -> tuple[Member, str]:
        programs, log = postgres_programs(self._cache), self._log("postgres")
        data = postgres.Cluster(self.home / "postgres", programs, log)
        data.create()
        port, login = reserve_port(self._stack), f"{postgres.ROLE}:{data.password()}"
        url = f"postgresql://{login}@{LOOPBACK}:{port}/{postgres.DATABASE}"
        command = [str(programs / "postgres"), f"--port={port}", f"--listen_addresses={LOOPBACK}"]
        # Frequent checkpoints keep each recovery short.
        command += ["--unix_socket_directories=", "--fsync=on", "--max_wal_size=256MB"]
        member = Member(log, command, partial(_lets_in, url), **data.process_options())
        self._stack.callback(member.close)
        return member, url

    def _nats(self) -> tuple[list[Member], str]:
        ports = [reserve_port(self._stack) for _ in range(NODES)]
        routes = [f"nats://{LOOPBACK}:{reserve_port(self._stack)}" for _ in range(NODES)]
        common = [str(nats_program(self._cache, os.environ)), "--config=nats.conf"]
        common += [f"--addr={LOOPBACK}", "--cluster_name=chaos", f"--routes={','.join(routes)}"]
        nodes = []
        for number, (port, route) in enumerate(zip(ports, routes, strict=True), 1):
            command = [*common, f"--port={port}", f"--cluster={route}"]
            log = self._log(f"nats-{number}")
            nodes.append(Member(log, command, partial(_listens, port), cwd=self.home))
        urls = ",".join(f"nats://{LOOPBACK}:{port}" for port in ports)
        return [*map(self._discarded, nodes)], urls

    def _server(self, number: int, port: int) -> Member:
        command = [str(Path(sys.executable).with_name("piecework")), "serve", f"--port={port}"]
        environment = _environment() | self.settings.to_environment()
        log = self._log(f"server-{number}")
        return self._discarded(Member(log, command, partial(_is_healthy, port), env=environment))

    def _discarded(self, member: Member) -> Member:
        self._stack.callback(member.discard)
        return member

    def _log(self, name: str) -> Log:
        path = self.home / f"{name}.log"
        return Log(path, self._stack.enter_context(path.open("a+b")))


class _Greetings:
    """A host writes a line each time that all its agents have begun to serve."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._seen = 0

    async def has_new(self) -> bool:
        before, self._seen = self._seen, self._log.path.read_bytes().count(b"All agents serve.")
        return self._seen > before


def _environment() -> dict[str, str]:
    """Without the settings, and without the proxies, of whoever runs this."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PIECEWORK_", "OTEL_")) and not name.lower().endswith("_proxy")
    }


async def _lets_in(url: str) -> bool:
    try:
        await (await asyncpg.connect(url)).close()
    except (OSError, asyncpg.PostgresError):
        return False
    return True


async def _listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    with closing(writer):
        return True


async def _is_healthy(port: int) -> bool:
    try:
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{port}/health") as response:
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False
