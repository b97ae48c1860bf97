"""Several server processes on one socket. Run as a module, it is one of the further ones."""

import asyncio
import os
import socket
import sys
from contextlib import AbstractAsyncContextManager

from piecework.server.processes import children, die_with_parent, run_until_signalled
from piecework.server.serving import serving
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import start_logging
from piecework.server.telemetry.team import Seat


def further_workers(
    settings: Settings, listener: socket.socket, count: int, team_id: str = "team"
) -> AbstractAsyncContextManager[None]:
    environment, team = settings.to_environment(), [team_id, count + 1]
    return children(__spec__.name, count, environment, [listener.fileno()], team)


async def _work(stop: asyncio.Event) -> None:
    descriptor, team_id, team_size, number = sys.argv[1:]
    listener, seat = (
        socket.socket(fileno=int(descriptor)),
        Seat(team_id, int(team_size), int(number)),
    )
    start_logging(settings := Settings.from_environment(os.environ))
    async with serving(settings, listener, seat=seat):
        await stop.wait()


if __name__ == "__main__":
    die_with_parent()
    run_until_signalled(_work)
