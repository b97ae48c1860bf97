"""An agent on bare NATS, which misbehaves as the first word of its text says."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

from nats.aio.msg import Msg

from benchmarks.chaos.actions import note_action
from benchmarks.chaos.tariff import ROGUE, price_of
from piecework.sdk.agent.http_clients import InstanceClient
from piecework.sdk.agent.nats_connection import NatsConnection
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError

MISBEHAVIOURS = ("wrong", "late", "twice", "oversized", "rubbish")
_TIMEOUT_SECONDS = 1
_BEAT_SECONDS = 1
_RUBBISH = (
    b"",
    b"\xff\xfe\x00 not even text",
    b'{"status": "ok", "data": {"word_count": ',
    b'{"status": "ok", "data": {}}',
    b'{"status": "ok", "data": {"word_count": "many"}}',
    b'{"status": "ok", "data": {"word_count": 0}, "usage": {"tool_calls": -1}}',
    b'{"status": "error", "code": "\\u0000", "message": "\\ud800"}',
    b"[" * 100_000,
)
MANIFEST = {
    "name": "agent",
    "version": "1.0.0",
    "description": "Misbehaves.",
    "capabilities": [
        {
            "id": "text.count_words",
            "description": "Counts the words in a text, or does not.",
            "inputs": ["text"],
            "outputs": ["word_count"],
            "timeout_seconds": _TIMEOUT_SECONDS,
            "price": price_of(ROGUE),
        }
    ],
}


class Rogue:
    def __init__(self, key: str, home: Path) -> None:
        self._key = key
        self._home = home
        self._link: NatsConnection
        self._answering: set[asyncio.Task[None]] = set()

    async def serve(self, announce: Callable[[], None]) -> None:
        async with aclosing(InstanceClient(api_key=self._key)) as client:
            await self._connect(client)
            announce()
            while True:
                await asyncio.sleep(_BEAT_SECONDS)
                await (self._connect(client) if self._link.lost.is_set() else self._beat())

    async def _connect(self, client: InstanceClient) -> None:
        while True:
            with suppress(PieceworkError):
                self._link = NatsConnection(await client.credentials(f"{ROGUE}/agent", "1.0.0"))
                await self._link.open(self._take, self._ignore, self._beat)
                return await self._beat()
            await asyncio.sleep(_BEAT_SECONDS)

    async def _beat(self, _: Msg | None = None) -> None:
        await self._link.send(self._link.credentials.heartbeat_subject, b'{"capacity": 500}')

    async def _ignore(self, _: Msg) -> None:
        """It heeds no cancellation."""

    async def _take(self, message: Msg) -> None:
        self._answering.add(answering := asyncio.create_task(self._answer(message)))
        answering.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg) -> None:
        assignment = json.loads(message.data)
        misbehaviour, number, *_ = words = assignment["input"]["text"].split()
        body = _result(len(words))
        if misbehaviour == "late":
            await asyncio.sleep(_TIMEOUT_SECONDS * 1.2)
        elif misbehaviour == "twice":
            await self._link.send(message.reply, body)
        elif misbehaviour == "oversized":
            body = _result(0) + b" " * limits.RESULT_BYTES
        elif misbehaviour == "wrong":
            body = _result(len(words) + 1)
        elif misbehaviour == "rubbish":
            body = _RUBBISH[int(number) % len(_RUBBISH)]
        await self._link.send(message.reply, body)
        if misbehaviour in MISBEHAVIOURS:
            note_action(self._home, misbehaviour, assignment["step_id"])


def _result(count: int) -> bytes:
    answer = {"status": "ok", "data": {"word_count": count}, "usage": {"tool_calls": count}}
    return json.dumps(answer).encode()
