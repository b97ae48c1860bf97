"""PostgreSQL and its replica, three NATS nodes, three servers and two hosts of agents."""

import asyncio
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import aiohttp
from msgspec.structs import replace

from benchmarks.chaos import pgbouncer
from benchmarks.chaos.network import Host, Namespaces, Network, plain_environment
from benchmarks.chaos.processes import Process, new_log, reserve_port
from benchmarks.chaos.replicas import Replicas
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
#: As docs/failover.md advises.
_POOLER = {"server_login_retry": 1, "server_connect_timeout": 3, "tcp_user_timeout": 5000}
_ROOT = Path(__file__).parents[2]


def installed_programs() -> tuple[Path, Path]:
    """The folder of PostgreSQL's, and NATS's own. They are installed if need be."""
    cache = Cache(cache_directory(os.environ, print), Progress(print))
    return postgres_programs(cache), nats_program(cache, os.environ)


class Cluster:
    """Building one starts nothing. Whatever is started later is ended by `stack`."""

    def __init__(
        self,
        home: Path,
        stack: ExitStack,
        network: Network,
        stripe_settings: dict[str, str],
        disk_bytes: int,
    ) -> None:
        self.home = home
        self.network = network
        self._stack = stack
        postgres, nats = installed_programs()
        self.databases = Replicas(home, stack, postgres, network, disk_bytes)
        self.nodes, nats_url = self._nats(nats)
        settings = Settings(
            database_url=self.databases.url,
            nats_url=nats_url,
            nats_account_seed=account_seed(home),
            operator_key=secrets.token_hex(16),
            home=str(home),
            lease_seconds=LEASE_SECONDS,
            topup_minimum=Money.parse("0.01"),
        )
        self.settings = replace(settings, **_TIMERS, **stripe_settings)
        self.poolers: list[Process] = []
        self.server_addresses: list[tuple[str, int]] = []
        self.servers = [self._server(number) for number in range(1, SERVERS + 1)]
        self.hosts: list[Process] = []

    def url_of(self, server: Process) -> str:
        return "http://{}:{}".format(*self.server_addresses[self.servers.index(server)])

    def add_hosts(self, url: str, sellers_keys: dict[str, str]) -> None:
        keys = {f"{name.upper()}_KEY": key for name, key in sellers_keys.items()}
        options = {"env": plain_environment() | keys | {"PIECEWORK_URL": url}, "cwd": _ROOT}
        for number in range(1, HOSTS + 1):
            log, host = self._log(f"agents-{number}"), self.network.add_host()
            command = [sys.executable, "-m", "benchmarks.chaos.agents", str(self.home)]
            is_ready = _StartupLine(log, b"All agents serve.").has_new
            self.hosts.append(self._discarded(Process(log, command, is_ready, host, **options)))

    def _nats(self, program: Path) -> tuple[list[Process], str]:
        hosts = [self.network.add_host() for _ in range(NODES)]
        routes = [f"nats://{host.address}:{reserve_port(self._stack)}" for host in hosts]
        common = [str(program), "--config=nats.conf", "--cluster_name=chaos"]
        common += [f"--routes={','.join(routes)}"]
        nodes, urls = [], []
        for number, (host, route) in enumerate(zip(hosts, routes, strict=True), 1):
            port, log = reserve_port(self._stack), self._log(f"nats-{number}")
            command = [*common, f"--addr={host.address}", f"--port={port}", f"--cluster={route}"]
            is_ready = partial(_listens, host.address, port)
            nodes.append(self._discarded(Process(log, command, is_ready, host, cwd=self.home)))
            urls.append(f"nats://{host.address}:{port}")
        return nodes, ",".join(urls)

    def _server(self, number: int) -> Process:
        host, port = self.network.add_host(), reserve_port(self._stack)
        self.server_addresses.append((host.address, port))
        command = [str(Path(sys.executable).with_name("piecework")), "serve"]
        command += [f"--host={host.address}", f"--port={port}"]
        settings = replace(self.settings, database_url=self._way_to_database(number, host))
        environment = plain_environment() | settings.to_environment()
        log, is_ready = self._log(f"server-{number}"), partial(_is_healthy, host.address, port)
        return self._discarded(Process(log, command, is_ready, host, env=environment))

    def _way_to_database(self, number: int, host: Host) -> str:
        """The first server names both hosts, the second the moving address, the third a pooler."""
        if number == 1 or not isinstance(self.network, Namespaces):
            return self.databases.url
        moving = self.databases.url_at(f"{self.network.moving_address}:{self.databases.port}")
        return moving if number < SERVERS else self._pooler(host, moving)

    def _pooler(self, host: Host, database_url: str) -> str:
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        port, log = reserve_port(self._stack), self._log("pgbouncer")
        pgbouncer.configure(folder, database_url, _POOLER | {"listen_port": port})
        command, environment = pgbouncer.installed()
        is_ready = _StartupLine(log, b"process up").has_new
        process = Process(log, command, is_ready, host, cwd=folder, env=environment)
        self.poolers.append(self._discarded(process))
        return self.databases.url_at(f"{LOOPBACK}:{port}")

    def _discarded(self, process: Process) -> Process:
        self._stack.callback(process.discard)
        return process

    def _log(self, name: str) -> Log:
        return new_log(self.home, name, self._stack)


class _StartupLine:
    """A line that a program writes each time that it has started."""

    def __init__(self, log: Log, line: bytes) -> None:
        self._log = log
        self._line = line
        self._seen = 0

    async def has_new(self) -> bool:
        before, self._seen = self._seen, self._log.path.read_bytes().count(self._line)
        return self._seen > before


async def _listens(address: str, port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(address, port)
    except OSError:
        return False
    with closing(writer):
        return True


async def _is_healthy(address: str, port: int) -> bool:
    try:
        async with aiohttp.request("GET", f"http://{address}:{port}/health") as response:
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False
