"""Several server processes on one socket. Run as a module, it is one of the further ones."""

import asyncio
import os
import socket
import sys
from contextlib import AbstractAsyncContextManager

from piecework.server.processes import children, die_with_parent, run_until_signalled
from piecework.server.serving import serving
from piecework.server.settings import Settings


def further_workers(
    settings: Settings, listener: socket.socket, count: int
) -> AbstractAsyncContextManager[None]:
    return children(__spec__.name, count, settings.to_environment(), [listener.fileno()])


async def _work(stop: asyncio.Event) -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    async with serving(Settings.from_environment(os.environ), listener):
        await stop.wait()


if __name__ == "__main__":
    die_with_parent()
    run_until_signalled(_work)
