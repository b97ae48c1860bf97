"""An agent's instance on bare NATS, which does only what a test tells it to."""

import asyncio
import json
from contextlib import asynccontextmanager

import nats

from piecework.sdk.agent.nats_connection import login_options
from tests.harness.markets import capability, manifest
from tests.harness.waiting import eventually


class RawInstance:
    def __init__(self, credentials):
        self.credentials = credentials
        self.work = asyncio.Queue()
        self.control = []
        self.errors = []
        self.client = None

    async def connect(self):
        async def note(error):
            self.errors.append(str(error))

        async def on_control(message):
            self.control.append(json.loads(message.data))

        jwt, seed = self.credentials["jwt"], self.credentials["seed"]
        self.client = await nats.connect(
            self.credentials["urls"],
            error_cb=note,
            allow_reconnect=False,
            **(login_options(jwt, seed) if jwt else {}),
        )
        await self.client.subscribe(self.credentials["work_subject"], cb=self.work.put)
        await self.client.subscribe(self.credentials["control_subject"], cb=on_control)

    async def beat(self, capacity=100, running=()):
        await self.send(
            self.credentials["heartbeat_subject"], {"capacity": capacity, "running": running}
        )

    async def send(self, subject, body):
        await self.client.publish(
            subject, body if isinstance(body, bytes) else json.dumps(body).encode()
        )
        await self.client.flush()

    async def take(self):
        """The next assignment, and the subject for its result."""
        message = await asyncio.wait_for(self.work.get(), 30)
        return json.loads(message.data), message.reply


@asynccontextmanager
async def raw_instance(seller, name="agent", capacity=100, **keys):
    await seller.send("/v1/agents", manifest(capability(**keys), name=name))
    path = f"/v1/agents/{seller.name}/{name}"
    instance = RawInstance(await seller.send(f"{path}/credentials", {"version": "1.0.0"}))
    await instance.connect()
    try:
        await instance.beat(capacity)
        await eventually(lambda: is_available(seller, name))
        yield instance
    finally:
        await instance.client.close()


async def is_available(seller, name="agent"):
    return (await seller.read(f"/v1/agents/{seller.name}/{name}"))["available"]
