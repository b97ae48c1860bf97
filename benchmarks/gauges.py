"""What another process has used."""

from contextlib import suppress

import psutil

from piecework_schemas.limits import MIB


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MIB


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of its Python workers. PostgreSQL and NATS are not counted."""
    process = psutil.Process(pid)
    total = sum(process.cpu_times()[:2])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2]) if child.exe() == process.exe() else 0
    return total
