"""A server that cannot connect to NATS gives up, and says so."""

import asyncio
import socket
import time

import pytest

from piecework.server.bus.connection import Bus
from piecework_schemas.errors import TryLater
from tests.harness import eventually


async def test_an_attempt_that_fails_just_as_time_runs_out_is_the_last(deployment, monkeypatch):
    monkeypatch.setattr("piecework.server.bus.connection._CONNECT_SECONDS", 0.3)

    async def hang_up_and_stall_the_loop(_, writer):
        await asyncio.sleep(0.05)
        writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
        time.sleep(0.3)
        writer.close()

    async with await asyncio.start_server(hang_up_and_stall_the_loop, "127.0.0.1", 0) as node:
        url = f"nats://127.0.0.1:{node.sockets[0].getsockname()[1]}"
        bus = Bus(deployment.settings(nats_url=url), "deployment")
        connecting = asyncio.create_task(bus.connect("process"))
        await eventually(connecting.done, seconds=10)
        await bus.close()
    with pytest.raises(TryLater, match="PIECEWORK_NATS_URL"):
        await connecting
