"""Several server processes on one socket. Run as a module, it is one of the further ones."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from piecework.server.marketplace import Marketplace
from piecework.server.processes import (
    children,
    die_with_parent,
    run_until_signalled,
    spare_from_collection,
)
from piecework.server.serving import serving
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import start_logging
from piecework.server.telemetry.team import Seat


@asynccontextmanager
async def further_workers(first: Marketplace, listener: socket.socket) -> AsyncIterator[None]:
    """The rest of the first worker's team. At the end they all drain together, the first too."""
    settings, (team_id, size, _) = first.settings, first.monitor.team.seat
    environment, share, team = settings.to_environment(), [listener.fileno()], [team_id, size]
    async with children(
        __spec__.name, size - 1, environment, share, team, settings.drain_seconds
    ) as stop:
        yield
        stop()
        await first.drain()


async def _work(stop: asyncio.Event) -> None:
    descriptor, team_id, team_size, number = sys.argv[1:]
    listener = socket.socket(fileno=int(descriptor))
    seat = Seat(team_id, int(team_size), int(number))
    start_logging(settings := Settings.from_environment(os.environ))
    async with serving(settings, listener, seat=seat):
        spare_from_collection()
        await stop.wait()


if __name__ == "__main__":
    die_with_parent()
    run_until_signalled(_work)
