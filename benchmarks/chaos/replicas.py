"""Two PostgreSQL servers, one the other's synchronous replica, run as docs/failover.md says."""

import asyncio
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import asyncpg

from benchmarks.chaos.network import Host, Namespaces, Network, RunFailed, run
from benchmarks.chaos.processes import Process, comes_true, new_log, reserve_port
from piecework.server.embedded import postgres

#: Frequent checkpoints keep each recovery short, and pg_rewind needs the WAL since the last.
#: PostgreSQL 18.6 hangs if its own restart after a crash meets a full disk, so the run restarts it.
_SETTINGS = """
unix_socket_directories = ''
fsync = on
restart_after_crash = off
max_connections = 150
shared_buffers = 256MB
wal_retrieve_retry_interval = 200ms
wal_receiver_timeout = 4s
max_wal_size = 256MB
wal_keep_size = 384MB
"""
_ANSWER_SECONDS = 60
_LAST_BYTES = 64 * 1024
_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)


class Disk:
    """A tmpfs that only the run sees. Shrinking it to its contents makes it full."""

    def __init__(self, folder: Path, size_bytes: int, stack: ExitStack) -> None:
        self._folder = folder
        self._size_bytes = size_bytes
        run("mount", "--types=tmpfs", f"--options=size={size_bytes}", "chaos", str(folder))
        stack.callback(run, "umount", "--lazy", str(folder))

    async def fill(self) -> None:
        async def has_shrunk() -> bool:
            # It is refused if the contents have grown past that size meanwhile.
            with suppress(RunFailed):
                self._resize(shutil.disk_usage(self._folder).used + _LAST_BYTES)
                return True
            return False

        if not await comes_true(has_shrunk):
            raise RunFailed("The disk could not be made full.")

    def make_room(self) -> None:
        self._resize(self._size_bytes)

    def _resize(self, size_bytes: int) -> None:
        run("mount", f"--options=remount,size={size_bytes}", str(self._folder))


class Node:
    def __init__(self, data: postgres.Cluster, host: Host, port: int, login: str) -> None:
        self.data = data
        self.host = host
        self.address = f"{host.address}:{port}"
        self.url = f"postgresql://{login}@{self.address}/{postgres.DATABASE}"
        self.process: Process
        self.disk: Disk

    async def ask(self, *statements: str) -> Any:
        """The first value of the last statement."""
        async with asyncio.timeout(_ANSWER_SECONDS):
            connection = await asyncpg.connect(self.url)
            try:
                return [await connection.fetchval(each) for each in statements][-1]
            finally:
                connection.terminate()

    async def says(self, statement: str = "SELECT true") -> bool:
        with suppress(*_ERRORS):
            return bool(await self.ask(statement))
        return False

    async def wait_for(self, replicas: str) -> None:
        """Sets which replicas its commits wait for."""
        setting = f"ALTER SYSTEM SET synchronous_standby_names = '{replicas}'"
        await self.ask(setting, "SELECT pg_reload_conf()")

    async def run(self, program: str, *arguments: str) -> None:
        command = [str(self.data.programs / program), "-D", "/proc/self/cwd", *arguments]
        command, options = self.host.launch(command, self.data.process_options())
        await asyncio.to_thread(run, *command, **options)


class Replicas:
    """Building it starts nothing. In namespaces, each server has a disk of `disk_bytes`."""

    def __init__(
        self, home: Path, stack: ExitStack, programs: Path, network: Network, disk_bytes: int = 0
    ) -> None:
        self.failed_rewinds = 0
        self._network = network
        folders = [home / "postgres-1", home / "postgres-2"]
        for folder in folders:
            folder.mkdir()
        disks = [Disk(each, disk_bytes, stack) for each in folders if disk_bytes]
        first, second = (
            postgres.Cluster(folder / "data", programs, new_log(home, folder.name, stack))
            for folder in folders
        )
        self._prepare(first)
        _empty(second)
        self.login, self.port = f"{postgres.ROLE}:{first.password()}", reserve_port(stack)
        # One address that moves needs one port.
        ports = self.port, self.port if isinstance(network, Namespaces) else reserve_port(stack)
        self.primary, self.replica = nodes = [
            Node(data, network.add_host(), port, self.login)
            for data, port in zip((first, second), ports, strict=True)
        ]
        for node, disk in zip(nodes, disks, strict=False):
            node.disk = disk
        for node, other in (nodes, nodes[::-1]):
            node.process = self._process(node, other)
            stack.callback(node.process.close)
        self.url = self.url_at(f"{self.primary.address},{self.replica.address}")

    def url_at(self, address: str) -> str:
        return f"postgresql://{self.login}@{address}/{postgres.DATABASE}"

    async def start(self) -> None:
        self._move_address()
        await self.primary.process.start()
        await self._copy_primary()

    async def promote(self) -> None:
        """The new primary commits alone until `rejoin`."""
        await self.replica.wait_for("")
        self.primary, self.replica = self.replica, self.primary
        # A call that waits has a snapshot, which can hold up the replay that it is waiting for.
        await self.primary.ask("SELECT pg_promote(wait => false)")
        if not await comes_true(partial(self.primary.says, "SELECT NOT pg_is_in_recovery()")):
            raise RunFailed(f"The replica was not promoted. {self.primary.data.log.ending()}")
        self._move_address()

    async def rejoin(self) -> None:
        """The former primary comes back read-only, as the replica."""
        await self._stop_replica()
        try:
            await self.replica.run("pg_rewind", f"--source-server={self.primary.url}", "--no-sync")
            await self._follow()
        except RunFailed:
            # Now and then a rewound server stops with "WAL contains references to invalid pages".
            self.failed_rewinds += 1
            await self._stop_replica()
            await asyncio.to_thread(_empty, self.replica.data)
            await self._copy_primary()

    async def await_replica(self) -> None:
        await self._await_replication("sync_state = 'sync' AND replay_lsn >= '{}'")

    async def _stop_replica(self) -> None:
        if self.replica.process.is_alive:
            await self.replica.process.kill()

    async def _copy_primary(self) -> None:
        source = f"--dbname={self.primary.url}"
        await self.replica.run("pg_basebackup", source, "--checkpoint=fast", "--no-sync")
        await self._follow()

    async def _follow(self) -> None:
        (self.replica.data.directory / "standby.signal").touch(0o644)
        await self.replica.process.start()
        await self._await_replication("replay_lsn >= '{}'")
        await self.primary.wait_for("*")
        await self.await_replica()

    async def _await_replication(self, condition: str) -> None:
        """`condition` is given the end of the primary's WAL as of now."""
        end = await self.primary.ask("SELECT pg_current_wal_flush_lsn()::text")
        query = f"SELECT true FROM pg_stat_replication WHERE {condition.format(end)}"  # noqa: S608
        if not await comes_true(partial(self.primary.says, query)):
            raise RunFailed(f"The replica does not follow. {self.replica.data.log.ending()}")

    def _move_address(self) -> None:
        if isinstance(self._network, Namespaces):
            self._network.move_address_to(self.primary.host)

    def _prepare(self, first: postgres.Cluster) -> None:
        first.create()
        with (first.directory / "pg_hba.conf").open("a") as rules:
            rules.write("host all,replication all 198.18.0.0/15 scram-sha-256\n")
        with (first.directory / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)

    def _process(self, node: Node, other: Node) -> Process:
        address, _, port = node.address.partition(":")
        command = [str(node.data.programs / "postgres"), f"--port={port}"]
        command += [f"--listen_addresses={'0.0.0.0' if node.host.keeper else address}"]  # noqa: S104
        command += [f"--primary_conninfo={other.url}?connect_timeout=2"]
        return Process(node.data.log, command, node.says, node.host, **node.data.process_options())


def _empty(data: postgres.Cluster) -> None:
    shutil.rmtree(data.directory, ignore_errors=True)
    data.directory.mkdir(0o700)
    data.take_from_root()
