"""The NATS client, hardened for a connection that carries untrusted agents' messages."""

import asyncio
import logging
import re
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client, Srv

from piecework.sdk.agent.nats_connection import CountingParser, PreserveCancellation
from piecework.server.bus.subjects import FROM_AGENTS

log = logging.getLogger(__name__)

#: Takes a subject, a body, and whether NATS reports that nobody received an assignment.
#: Returns whether the message may have started work.
OnAgentMessage = Callable[[str, bytes, bool], bool]

#: A message's subject, subscription, size of headers if it has any, and whole size.
_HEAD = re.compile(rb"(?:MSG|(H)MSG) ([^ ]+) (\d+) (?:[^ ]* )??(?(1)(\d+) )(\d+)\r\n")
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
        #: Called for each read that had messages for a subscription which has been cancelled.
        self.on_backlog: Callable[[], None] = lambda: None
        self._ps = self.parser = _Parser(self)

    # These two steps of an attempt to connect use `asyncio.wait_for`. In Python 3.11 it swallows a
    # cancellation that comes just as its work ends, and nats-py would then go on trying for ever.

    async def _connect_to_server(self, s: Srv) -> None:
        with PreserveCancellation():
            await super()._connect_to_server(s)

    async def _process_connect_init(self) -> None:
        with PreserveCancellation():
            await super()._process_connect_init()
        self.parser.reads += 1

    def _connect_command(self) -> bytes:
        """This runs on every reconnection too: NATS may be restarted without its configuration."""
        if not (self._server_info.get("auth_required") and self._server_info.get("nonce")):
            raise NoLoginRequired
        return super()._connect_command()


class _Parser(CountingParser):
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
        super().reset()
        self._unread = bytearray()

    async def parse(self, data: bytes = b"") -> None:
        self.reads += 1
        unread, subscriptions = self._unread, self._client._subs
        unread += data
        position, is_backlog = 0, False
        while line_end := unread.find(b"\n", position) + 1:
            if not (head := _HEAD.match(unread, position, line_end)):
                await super().parse(bytes(unread[position:line_end]))
                position = line_end
                continue
            is_wanted, end = int(head[3]) in subscriptions, line_end + int(head[5]) + 2
            is_backlog |= not is_wanted
            if len(unread) < end:
                break
            if is_wanted:
                await self._deliver(head, end)
            position = end
        del unread[:position]
        if is_backlog:
            self._client.on_backlog()

    async def _deliver(self, head: re.Match[bytes], end: int) -> None:
        if not head[2].startswith(FROM_AGENTS):
            await super().parse(bytes(head.string[head.start() : end]))
            return
        body_start = head.end() + int(head[4] or 0)
        with memoryview(head.string) as view:
            body = bytes(view[body_start : end - 2])
        was_unreceived = not body and head.string.startswith(_NO_RESPONDERS, head.end())
        subject = head[2].decode("latin-1")
        try:
            is_useful = self._client.on_agent_message(subject, body, was_unreceived)
        except Exception:
            # nats-py would stop reading the connection.
            log.exception("An agent's message could not be handled")
            return
        if is_useful:
            self._useful += 1
            if not self._useful % _MESSAGES_PER_TURN:
                await asyncio.sleep(0)
