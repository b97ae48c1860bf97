"""The NATS client, hardened for a connection that carries untrusted agents' messages."""

import asyncio
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client
from nats.protocol.parser import Parser

from piecework.server.bus.subjects import FROM_AGENTS

#: Takes a subject, a body, and whether NATS reports that nobody received an assignment.
#: Returns whether the message was of use.
OnAgentMessage = Callable[[str, bytes, bool], bool]

_NO_RESPONDERS = b"NATS/1.0 503"
#: Thousands of results can come together, and leases and other requests must not wait for all.
_MESSAGES_PER_TURN = 128


class NoLoginRequired(nats.errors.Error):
    def __str__(self) -> str:
        return "it does not ask clients for credentials, so the server will not use it"


class BusClient(Client):
    """Hands agents' messages straight to `on_agent_message`, with no queue in between."""

    def __init__(self) -> None:
        super().__init__()
        self.on_agent_message: OnAgentMessage = lambda *_: False
        self._ps = _Parser(self)

    def _connect_command(self) -> bytes:
        """This runs on every reconnection too: NATS may be restarted without its configuration."""
        if not (self._server_info.get("auth_required") and self._server_info.get("nonce")):
            raise NoLoginRequired
        return super()._connect_command()


class _Parser(Parser):
    """Frames messages itself, and leaves the protocol's other lines to nats-py.

    An agent chooses its messages' headers, reply subjects and the end of their subjects. nats-py
    parses headers of any size, and stops reading the connection at a subject that is not UTF-8 or
    that has a form feed in it. So none of those is parsed in an agent's message.
    """

    def __init__(self, client: BusClient) -> None:
        self._client = client
        self._useful = 0
        super().__init__(client)

    def reset(self) -> None:
        super().reset()  # type: ignore[no-untyped-call]
        self._unread = bytearray()

    async def parse(self, data: bytes = b"") -> None:
        unread = self._unread
        unread += data
        while (start := unread.find(b"\n") + 1) > 0:
            line = bytes(unread[:start])
            if not line.startswith((b"MSG ", b"HMSG ")):
                del unread[:start]
                await super().parse(line)
                continue
            words = line.split(b" ")
            end = start + int(words[-1])
            if len(unread) < end + 2:
                return
            middle = start + int(words[-2]) if words[0] == b"HMSG" else start
            with memoryview(unread) as view:
                headers, body = bytes(view[start:middle]), bytes(view[middle:end])
            if not words[1].startswith(FROM_AGENTS):
                frame = bytes(unread[: end + 2])
                del unread[: end + 2]
                await super().parse(frame)
                continue
            del unread[: end + 2]
            was_unreceived = not body and headers.startswith(_NO_RESPONDERS)
            if self._client.on_agent_message(words[1].decode("latin-1"), body, was_unreceived):
                self._useful += 1
                if not self._useful % _MESSAGES_PER_TURN:
                    await asyncio.sleep(0)
