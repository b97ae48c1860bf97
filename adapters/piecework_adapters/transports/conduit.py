"""One SDK client's way through the guard, whichever HTTP library it uses."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from piecework_adapters.outbound import Outbound, OutboundError, Stream

#: The guard frames and decompresses messages itself, and keeps no cookies.
_HEADERS_OF_THE_GUARD = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "host",
        "set-cookie",
        "transfer-encoding",
    }
)


@dataclass(repr=False)
class Conduit:
    """`headers` outrank the SDK's. The time-out and the cap are those of each request."""

    outbound: Outbound
    headers: Mapping[str, str]
    timeout_seconds: float
    max_bytes: int
    only_own_headers: bool = False
    #: SDKs wrap or swallow what a transport raises, so the guard's last word is kept here.
    fault: OutboundError | None = field(default=None, init=False)
    #: That of the latest answer to a POST, which SDKs seldom pass on either.
    status: int | None = field(default=None, init=False)
    #: Is set by each answer to a POST.
    answered: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def open(
        self, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> Stream:
        stream = await self.outbound.open(
            method,
            url,
            headers=self._with_own(() if self.only_own_headers else headers),
            body=body or None,
            timeout_seconds=self.timeout_seconds,
            max_bytes=self.max_bytes,
        )
        if method == "POST":
            self.status, self.fault = stream.status, None
            self.answered.set()
        return stream

    def note(self, fault: OutboundError) -> str:
        self.fault = fault
        return str(fault)

    def _with_own(self, headers: Iterable[tuple[str, str]]) -> dict[str, str]:
        taken = _HEADERS_OF_THE_GUARD | {"user-agent", *map(str.lower, self.headers)}
        passed = {name: value for name, value in headers if name.lower() not in taken}
        return {**passed, **self.headers}


def headers_of(stream: Stream) -> list[tuple[bytes, bytes]]:
    """As bytes, because the libraries refuse text that is not ASCII."""
    return [
        (name.encode(errors="replace"), value.encode(errors="replace"))
        for name, value in stream.headers.items()
        if name.lower() not in _HEADERS_OF_THE_GUARD
    ]
