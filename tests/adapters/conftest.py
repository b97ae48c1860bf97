import pytest
from aiohttp import web

from piecework_adapters.net.outbound import Outbound


@pytest.fixture
async def serve():
    """Starts a loopback server for a handler, and gives its address."""
    runners = []

    async def start(handler, host="127.0.0.1"):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True))
        runners.append(runner)
        await runner.setup()
        await web.TCPSite(runner, host, 0, backlog=1024).start()
        return f"http://{host}:{runner.addresses[0][1]}"

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def outbound():
    """Takes 127.0.0.1 for the public internet, and every other address for private."""
    async with Outbound(allow_private=False, policy=lambda at: str(at) == "127.0.0.1") as client:
        yield client
