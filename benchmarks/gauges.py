"""What another process has used."""

from contextlib import suppress

import psutil

from piecework.server.db.database import Database
from piecework_schemas.limits import MIB


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MIB


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and its Python workers, living or ended. Not PostgreSQL's or NATS's."""
    process = psutil.Process(pid)
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2]) if child.exe() == process.exe() else 0
    return total


async def postmaster_of(database: Database) -> psutil.Process:
    """PostgreSQL must run on this machine."""
    async with database.connection() as connection:
        backend = (await connection.exec_driver_sql("SELECT pg_backend_pid()")).scalar_one()
    return psutil.Process(psutil.Process(backend).ppid())


def postgres_seconds(postmaster: psutil.Process) -> float:
    """The CPU time of all its processes, and of those that have ended."""
    total = 0.0
    for process in (postmaster, *postmaster.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
