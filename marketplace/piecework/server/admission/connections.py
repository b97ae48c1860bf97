"""Uvicorn's HTTP connection, with limits on slow clients (slowloris) and large headers.

Uvicorn itself times only the idle period between requests, and accepts headers of any size. It also
sends each piece of a response in a packet of its own, and they are joined here.
"""

import asyncio
from typing import NamedTuple

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from piecework_schemas import limits

_LEAST_BODY_BYTES = limits.KIB
_GATHERED_BYTES = 64 * limits.KIB


class _Progress(NamedTuple):
    """Each is None unless the server is waiting for the client, and changes when it progresses."""

    head: int | None = None
    body: int | None = None
    answer: tuple[int, int] | None = None


class _ResponseWriter:
    """The responses' transport. What is written in one turn of the loop is sent together.

    That saves a system call and a packet for each head, and for most events of a stream.
    """

    __slots__ = ("_pieces", "_size_bytes", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._pieces: list[bytes] = []
        self._size_bytes = 0

    def write(self, data: bytes) -> None:
        if not self._pieces:
            asyncio.get_running_loop().call_soon(self.flush)
        self._pieces.append(data)
        self._size_bytes += len(data)
        # The transport must see a fast writer's bytes, or it could not ask for a pause.
        if self._size_bytes >= _GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        if pieces := self._pieces:
            self._pieces, self._size_bytes = [], 0
            if not self.is_closing():
                self._transport.writelines(pieces)

    def close(self) -> None:
        self.flush()
        self._transport.close()


class HttpConnection(HttpToolsProtocol):
    # Past 30 attributes Python gives each instance a full dictionary, and uvicorn has 29.
    __slots__ = (
        "_drains",
        "_head_from",
        "_heads",
        "_progress",
        "_received_bytes",
        "_timer",
        "_writer",
    )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heads = self._drains = self._received_bytes = 0
        #: The bytes received when the current request's headers began.
        self._head_from: int | None = None
        self._progress = _Progress(head=0)
        self._writer = _ResponseWriter(transport)
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > limits.PIPELINED_REQUESTS:
            self.transport.abort()
        elif self._is_head_too_large() and not self.transport.is_closing():
            self.send_400_response(
                f"The address and headers may be {limits.REQUEST_HEAD_BYTES:,} bytes at most."
            )

    def on_message_begin(self) -> None:
        self._head_from = self._received_bytes
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._heads += 1
        self._head_from = None
        super().on_headers_complete()
        self.cycle.transport = self._writer  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        self._writer.flush()
        super().on_response_complete()

    def shutdown(self) -> None:
        """Drops a request that outlasts the shutdown, just before uvicorn would answer it with 500.

        Its task may go on elsewhere, and clients repeat a request whose connection broke.
        """
        super().shutdown()
        if seconds := self.config.timeout_graceful_shutdown:
            self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()

    def _is_head_too_large(self) -> bool:
        """The read in which it began is not counted, since it may hold other requests too."""
        began = self._head_from
        return began is not None and self._received_bytes - began > limits.REQUEST_HEAD_BYTES

    def _check_later(self) -> None:
        self._timer = self.loop.call_later(limits.STALLED_CLIENT_SECONDS, self._check)

    def _check(self) -> None:
        before, self._progress = self._progress, self._present_progress()
        if before == self._progress != _Progress():
            self.transport.abort()
        else:
            self._check_later()

    def _present_progress(self) -> _Progress:
        cycle = self.cycle
        if unsent_bytes := self.transport.get_write_buffer_size():
            return _Progress(answer=(self._drains, unsent_bytes))
        if not cycle or cycle.response_complete:
            return _Progress(head=None if self.timeout_keep_alive_task else self._heads)
        if cycle.more_body and not self.flow.read_paused:
            return _Progress(body=self._received_bytes // _LEAST_BODY_BYTES)
        return _Progress()
