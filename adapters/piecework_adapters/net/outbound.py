"""The outbound HTTP client, which guards against SSRF. Every request to a user's URL uses it.

Addresses are checked when they are connected to, after DNS resolution and after each redirect. An
endpoint is its seller's secret, so no error here holds a URL, a host or a port, or is chained to an
error that does.
"""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import copy
from http import HTTPStatus
from ipaddress import ip_address
from typing import Protocol, Self, TypeVar

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.http import HttpProcessingError
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from piecework_adapters.net import ssrf
from piecework_adapters.net.loop_stalls import Stalls, Stopwatch
from piecework_schemas import limits

#: aiohttp makes one look-up at a time for each host, and a thread starts only when it is needed.
_RESOLVER_THREADS = 256
#: No connection limit. Each caller has its own, and one here would queue all of them behind the
#: slowest endpoint.
_ANY_NUMBER = 0
_CONNECT_SECONDS = 10
# A POST on a connection that the other side is just closing cannot be repeated safely, so idle
# ones are dropped before common servers drop them: Gunicorn does at 2 s, Uvicorn and Node at 5.
_IDLE_SECONDS = 1.5
_WRITE_BYTES = 128 * limits.KIB
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_REDIRECTS_THAT_KEEP_THE_BODY = frozenset({307, 308})
_HEADERS_FOR_ANY_ORIGIN = frozenset({"accept", "content-type", "user-agent"})
_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError, ValueError)
_Value = TypeVar("_Value")
#: A list is sent as its pieces joined, without a copy: many requests may share a large piece.
Body = bytes | list[bytes] | None
_PRIVATE = (
    "The endpoint's address is not public. "
    "An operator can allow such addresses with PIECEWORK_ALLOW_PRIVATE_ENDPOINTS=1."
)


class Resolver(AbstractResolver):
    """Resolves host names on threads of its own.

    The event loop has very few threads for that, and they also serve the database and the files.
    A seller whose name server never answers would occupy them all.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_RESOLVER_THREADS, "names")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        asked = (host, port, family, socket.SOCK_STREAM, 0, socket.AI_ADDRCONFIG)
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(self._threads, socket.getaddrinfo, *asked)
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=int(address[1]),
                family=found_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for found_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class OutboundError(Exception):
    """A request got no usable answer."""


class AddressRefused(OutboundError):
    """The address, or one that it redirects to, may not be dialled."""


class Unreachable(OutboundError):
    """Nothing was sent."""


class Broken(OutboundError):
    """The request may have been sent, but no whole answer came."""


class TimedOut(OutboundError):
    """The deadline passed. The request may have been sent."""


class AnswerTooLarge(OutboundError):
    """The answer, once decompressed, is past the cap."""


class Response(Struct, frozen=True):
    """A complete response, of any status. Its headers are case-insensitive."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class _Request(Struct, frozen=True):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: Body


class _DialRefused(OSError):
    """An OSError, so that the connector goes on to the host's other addresses."""


class _Deadline:
    def __init__(self, seconds: float, stalls: Stalls) -> None:
        self._seconds = seconds
        self._stopwatch = Stopwatch(stalls)

    async def wait_for(self, work: Awaitable[_Value]) -> _Value:
        try:
            async with self._stopwatch.timeout(self._seconds):
                return await work
        except TimeoutError:
            raise TimedOut(f"The endpoint did not answer within {self._seconds:g} s.") from None


def _by(deadline: _Deadline | None, work: Awaitable[_Value]) -> Awaitable[_Value]:
    return deadline.wait_for(work) if deadline else work


class Stream:
    """A streamed response, read within its request's time-out and size limit."""

    def __init__(
        self, answer: aiohttp.ClientResponse, deadline: _Deadline | None, max_bytes: int
    ) -> None:
        self.status = answer.status
        self.headers: Mapping[str, str] = answer.headers
        self._answer = answer
        self._deadline = deadline
        self.max_bytes = max_bytes
        self._size = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        """aiohttp decompresses a piece at a time, as the pieces are read. Only a wait is timed."""
        content = self._answer.content
        try:
            if not (piece := content.read_nowait()) and not content.at_eof():
                piece = await _by(self._deadline, content.readany())
        except _FAULTS as fault:
            raise _outbound_error(fault) from None
        if not piece:
            raise StopAsyncIteration
        self._size += len(piece)
        if self._size > self.max_bytes:
            raise AnswerTooLarge(f"The endpoint's answer is larger than {self.max_bytes:,} bytes.")
        return piece

    async def whole(self) -> Response:
        return Response(self.status, self.headers, b"".join([piece async for piece in self]))

    def close(self) -> None:
        """The connection is kept for another request only if the whole answer has come."""
        self._answer.release()


class Authorizer(Protocol):
    """Adds credentials that may expire to a client's requests."""

    async def headers_for(self, url: URL) -> Mapping[str, str]: ...

    def renew(self, refused: Mapping[str, str]) -> bool:
        """Is told of a 401, and says whether to send that request again."""


class Outbound:
    """An HTTP client that dials only the addresses that `policy` allows, unless `allow_private`."""

    _session: aiohttp.ClientSession
    _authorizer: Authorizer | None = None
    _follows_redirects = True

    def __init__(
        self,
        *,
        allow_private: bool,
        policy: Callable[[ssrf.Address], bool] = ssrf.is_public,
        stalls: Stalls | None = None,
    ) -> None:
        #: Time-outs do not count the event loop's stalls.
        self.stalls = stalls or Stalls()
        self._allow_private = allow_private
        self._policy = policy

    async def __aenter__(self) -> Self:
        self._resolver = Resolver()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=_ANY_NUMBER,
                keepalive_timeout=_IDLE_SECONDS,
                socket_factory=self._socket,
                resolver=self._resolver,
            ),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "piecework"},
            trust_env=False,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._resolver.close()

    def authorized_by(self, authorizer: Authorizer) -> Self:
        """A client that shares this one's connections and guard."""
        client = copy(self)
        client._authorizer = authorizer
        return client

    def without_redirects(self) -> Self:
        client = copy(self)
        client._follows_redirects = False
        return client

    def check_url(self, url: str) -> None:
        """Refuses a malformed URL or a private IP address. A host name is checked on connecting."""
        self._checked(url)

    async def can_connect(self, location: str) -> bool:
        """Whether the endpoint accepts a connection, with TLS for https. No request is sent."""
        with suppress(OutboundError, OSError, ValueError):
            url = self._checked(location)
            async with asyncio.timeout(_CONNECT_SECONDS):
                for found in await self._resolver.resolve(url.raw_host or "", 0, socket.AF_UNSPEC):
                    if self._allows(ip_address(found["host"])) and await _connects(
                        found["host"], url
                    ):
                        return True
        return False

    async def request(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str],
        body: Body,
        timeout_seconds: float,
        max_bytes: int,
    ) -> Response:
        """Send a request and read its whole answer, redirects included, within the time-out."""
        stream = await self.open(
            method,
            url,
            headers=headers,
            body=body,
            timeout_seconds=timeout_seconds,
            max_bytes=max_bytes,
        )
        with closing(stream):
            return await stream.whole()

    async def open(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str],
        body: Body,
        timeout_seconds: float | None,
        max_bytes: int,
    ) -> Stream:
        """Like `request`, but the body is still to be read, and the stream to be closed.

        A caller that times the whole exchange itself gives no time-out.
        """
        request = _Request(method.upper(), self._checked(url), headers, body)
        deadline = None if timeout_seconds is None else _Deadline(timeout_seconds, self.stalls)
        return Stream(await _by(deadline, self._follow(request)), deadline, max_bytes)

    async def _follow(self, request: _Request) -> aiohttp.ClientResponse:
        send = self._send_authorized if self._authorizer else self._send
        for hop in range(limits.REDIRECTS + 1):
            try:
                answer = await send(request)
            except Unreachable:
                if hop:
                    raise Broken("The endpoint redirected to one that is unreachable.") from None
                raise
            if not (self._follows_redirects and _redirects(request.method, answer)):
                return answer
            answer.release()
            request = _redirected(request, self._checked(answer.headers["Location"], request.url))
        raise Broken(f"The endpoint redirected more than {limits.REDIRECTS} times.")

    async def _send_authorized(self, request: _Request) -> aiohttp.ClientResponse:
        authorizer = self._authorizer
        if not (authorizer and (added := await authorizer.headers_for(request.url))):
            return await self._send(request)
        answer = await self._send(replace(request, headers={**request.headers, **added}))
        if answer.status != HTTPStatus.UNAUTHORIZED or not authorizer.renew(added):
            return answer
        answer.release()
        return await self._send_authorized(request)

    async def _send(self, request: _Request) -> aiohttp.ClientResponse:
        headers, body = request.headers, request.body
        if isinstance(body, list):
            headers = {**headers, "Content-Length": str(sum(map(len, body)))}
        try:
            return await self._session.request(
                request.method,
                request.url,
                headers=headers,
                data=_slices(body) if isinstance(body, list) else body,
                allow_redirects=False,
                # aiohttp labels even an absent body, which strict servers answer with 415.
                skip_auto_headers=("Content-Type",) if body is None else None,
                middlewares=(_only_once,) if request.method in ("PUT", "DELETE") else (),
            )
        except _FAULTS as fault:
            raise _outbound_error(fault) from None

    def _checked(self, location: str | URL, base: URL | None = None) -> URL:
        url = http_url(location, base)
        if url is None:
            raise AddressRefused("The endpoint is not a well-formed http:// or https:// address.")
        address = ssrf.literal_address(url.raw_host or "")
        if address is not None and not self._allows(address):
            raise AddressRefused(_PRIVATE)
        return url

    def _socket(self, candidate: aiohttp.AddrInfoType) -> socket.socket:
        """Checks the resolved address of each connection, which defeats DNS rebinding."""
        family, kind, protocol, _, destination = candidate
        if not self._allows(ip_address(destination[0])):
            raise _DialRefused(errno.EACCES, "refused")
        return socket.socket(family, kind, protocol)

    def _allows(self, address: ssrf.Address) -> bool:
        return self._allow_private or self._policy(address)


def http_url(location: str | URL, base: URL | None = None) -> URL | None:
    """None unless it is a well-formed http:// or https:// address."""
    try:
        url = base.join(URL(location)) if base else URL(location)
        return url if url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


async def _connects(address: str, url: URL) -> bool:
    tls_name = url.raw_host if url.scheme == "https" else None
    try:
        transport, _ = await asyncio.get_running_loop().create_connection(
            asyncio.Protocol,
            address,
            url.port or 0,
            ssl=bool(tls_name) or None,
            server_hostname=tls_name,
        )
    except OSError:
        return False
    transport.close()
    return True


async def _slices(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), _WRITE_BYTES):
            yield piece[start : start + _WRITE_BYTES]
            await asyncio.sleep(0)


def _redirects(method: str, response: aiohttp.ClientResponse) -> bool:
    followed = _REDIRECTS if method in ("GET", "HEAD") else _REDIRECTS_THAT_KEEP_THE_BODY
    return response.status in followed and "Location" in response.headers


def _redirected(request: _Request, url: URL) -> _Request:
    """The request after a redirect. Another origin gets only headers that cannot be credentials."""
    before = request.url
    if (before.scheme, url.scheme) == ("https", "http"):
        raise AddressRefused("The endpoint redirected from https:// to http://.")
    if (before.scheme, before.raw_host, before.port) == (url.scheme, url.raw_host, url.port):
        return replace(request, url=url)
    kept = {k: v for k, v in request.headers.items() if k.lower() in _HEADERS_FOR_ANY_ORIGIN}
    return replace(request, url=url, headers=kept)


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After one of its own errors, aiohttp would send a PUT or a DELETE again by itself."""
    try:
        return await send(request)
    except _FAULTS as fault:
        raise _outbound_error(fault) from None


def _outbound_error(fault: Exception) -> OutboundError:
    match fault:
        case aiohttp.ClientSSLError():
            return Unreachable("The endpoint's TLS certificate or handshake is not valid.")
        case aiohttp.ClientConnectorDNSError():
            return Unreachable("The endpoint's name could not be resolved.")
        case aiohttp.ClientConnectorError(os_error=_DialRefused()):
            return AddressRefused(_PRIVATE)
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return Unreachable("The endpoint did not accept a connection.")
        case aiohttp.InvalidURL() | UnicodeError():
            return Unreachable("The endpoint's address is malformed.")
    return Broken("The connection broke, or the answer was not valid HTTP.")
