"""Uvicorn's HTTP connection, with limits on slow clients (slowloris) and large headers.

Uvicorn itself times only the idle period between requests, and accepts headers of any size. It also
sends a response's head and body in two packets, which are joined here.
"""

import asyncio
from typing import NamedTuple

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from piecework_schemas import limits

_LEAST_BODY_BYTES = limits.KIB


class _Progress(NamedTuple):
    """Each is None unless the server is waiting for the client, and changes when it progresses."""

    head: int | None = None
    body: int | None = None
    answer: tuple[int, int] | None = None


class _ResponseWriter:
    """One response's transport. The head waits for the body, for one turn of the loop at most.

    That saves a system call and a packet for each short response.
    """

    __slots__ = ("_has_begun", "_head", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._has_begun = False
        self._head = b""

    def write(self, data: bytes) -> None:
        if self._has_begun:
            head, self._head = self._head, b""
            self._transport.write(head + data)
        else:
            self._has_begun, self._head = True, data
            asyncio.get_running_loop().call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


class HttpConnection(HttpToolsProtocol):
    # Past 30 attributes Python gives each instance a full dictionary, and uvicorn has 29.
    __slots__ = ("_drains", "_head_from", "_heads", "_progress", "_received_bytes", "_timer")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heads = self._drains = self._received_bytes = 0
        #: The bytes received when the current request's headers began.
        self._head_from: int | None = None
        self._progress = _Progress(head=0)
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
        self.cycle.transport = _ResponseWriter(self.transport)  # type: ignore[assignment]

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
