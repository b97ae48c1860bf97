"""What another process has used."""

import psutil

from piecework_schemas.limits import MIB


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MIB


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of none of its children."""
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
