"""Calls a tool over MCP's Streamable HTTP, in one request once the server is known.

The SDK's client costs several paid calls' worth of CPU for each request, and cannot take up a
session that it has closed. It is still used to list tools, and for the servers that need more.
"""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from functools import partial
from http import HTTPStatus

import msgspec
from mcp import MCPError, types
from mcp.shared.inbound import encode_header_value
from mcp.types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    LATEST_MODERN_VERSION,
)

from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.mcp import tools
from piecework_adapters.connectors.mcp.sessions import Session, SessionPool, SessionScope
from piecework_adapters.connectors.parts import ANSWER_BYTES
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_adapters.net.lines import events_of
from piecework_adapters.net.outbound import Broken, Outbound, OutboundError, Stream, Unreachable
from piecework_schemas import wire

#: How a server of the older transport answers a POST to the address of its stream.
MAY_BE_SSE = (400, 404, 405)
_STATELESS, _ONLY_BY_SDK = Session(LATEST_MODERN_VERSION), Session("")
#: Stands for a server whose handshake cannot be shared, because it gives out session ids.
_STATEFUL = Session("", "")
_ENVELOPE = {
    types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
    types.CLIENT_CAPABILITIES_META_KEY: {},
    types.CLIENT_INFO_META_KEY: tools.CLIENT,
}
_EVENTS = "text/event-stream"
_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {_EVENTS}"}
_CLOSING_SECONDS = 2
#: A stream that ends this soon after its answer leaves its connection for the next request.
_DRAIN_SECONDS = 0.01
_RESUME_SECONDS = 1
_NO_ANSWER = "The server's stream ended before its answer."
_NOT_INITIALIZED = re.compile(
    r"(server|session) (is )?not initialized|request before initialization", re.IGNORECASE
)


class NeedsSdk(Exception):
    """Nothing was done. The server has the older transport, or wants arguments as headers."""


class ToolCaller:
    """One call. It raises `MCPError`, `ValueError` for what is not MCP, and `OutboundError`."""

    def __init__(
        self, url: str, access: Access, key_header: str | None, timeout_seconds: float
    ) -> None:
        #: Of the latest answer to a request.
        self.status = 0
        self.has_begun = False
        self._url = url
        self._outbound = access.outbound
        self._own_headers = access.keyed_headers(key_header)
        self._scope = access.sessions or SessionScope(SessionPool(), None, None)
        self._timeout_seconds = timeout_seconds
        self._session = _STATELESS
        self._report: Callable[[str], None] = lambda _: None
        self._last_event_id = b""

    async def call(self, params: Json, report: Callable[[str], None]) -> Json:
        """The call is sent again only if the server cannot have run it."""
        scope, self._report = self._scope, report
        known = scope.pool.take(scope.server, scope.conversation)
        if not known or known == _STATEFUL:
            return await self._call_in(await self._begin(may_discover=not known), params)
        try:
            return await self._call_in(known, params)
        except (MCPError, ValueError) as error:
            if self._has_lost(known, error):
                self.has_begun = False
                session = await self._begin()
            elif changed := await self._changed_from(known):
                session = changed
            else:
                raise
        return await self._call_in(session, params)

    def _has_lost(self, session: Session, error: Exception) -> bool:
        """Whether the server says that it knows no such session. A tool may give a 404 too."""
        if session.id and self.status in MAY_BE_SSE:
            return not isinstance(error, MCPError) or "session" in str(error).lower()
        return self.status < 500 and _NOT_INITIALIZED.search(str(error)) is not None

    async def _changed_from(self, shared: Session) -> Session | None:
        """A new session, if the call was refused by a server that now has another handshake."""
        status = self.status
        if shared.id or status not in MAY_BE_SSE:
            return None
        with suppress(MCPError, ValueError, OutboundError):
            if (session := await self._begin()) not in (shared, _ONLY_BY_SDK):
                return session
        self.status = status
        return None

    async def _begin(self, *, may_discover: bool = True) -> Session:
        try:
            session = (may_discover and await self._discover()) or await self._initialize()
        except (MCPError, ValueError):
            if self.status not in MAY_BE_SSE:
                raise
            session = _ONLY_BY_SDK
        except Broken as fault:
            raise Unreachable(str(fault)) from None
        self._scope.pool.share(self._scope.server, _STATEFUL if session.id else session)
        return session

    async def _discover(self) -> Session | None:
        self._session = _STATELESS
        with suppress(MCPError, ValueError):
            found = await self._request("server/discover", {})
            if LATEST_MODERN_VERSION in as_list(found.get("supportedVersions")):
                return _STATELESS
        return None

    async def _initialize(self) -> Session:
        self._session = Session("")
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "clientInfo": tools.CLIENT}
        agreed = await self._request("initialize", hello | {"capabilities": {}})
        if (revision := agreed.get("protocolVersion")) not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise ValueError("an unknown revision")
        self._session = Session(revision, self._session.id)
        await self._tell({"method": "notifications/initialized"})
        return self._session

    async def _call_in(self, session: Session, params: Json) -> Json:
        if session == _ONLY_BY_SDK:
            raise NeedsSdk
        self._session, self.has_begun, is_sound = session, True, False
        try:
            result = await self._until_complete(params)
            is_sound = True
        except MCPError as error:
            if error.code != types.HEADER_MISMATCH:
                raise
            self._scope.pool.share(self._scope.server, _ONLY_BY_SDK)
            raise NeedsSdk from None
        finally:
            if session.id:
                await self._put_back(session, is_sound=is_sound)
        return result

    async def _until_complete(self, params: Json) -> Json:
        """A server may ask to be called again with a state. The caller's deadline bounds that."""
        result = await self._request("tools/call", params)
        while result.get("resultType") == "input_required":
            if result.get("inputRequests") or not (state := result.get("requestState")):
                raise MCPError(
                    types.INVALID_REQUEST, "The tool asks for what only a host can give."
                )
            await asyncio.sleep(_RESUME_SECONDS)
            result = await self._request("tools/call", params | {"requestState": state})
        return result

    async def _put_back(self, session: Session, *, is_sound: bool) -> None:
        scope = self._scope
        end = partial(_end_session, self._outbound, self._url, self._headers())
        is_reusable = is_sound and scope.conversation is not None
        if not (is_reusable and scope.pool.keep(scope.server, scope.conversation, session, end)):
            await end()

    async def _request(self, method: str, params: Json) -> Json:
        """The id is random, because all processes are one client to a server with no sessions."""
        id, headers = secrets.randbelow(2**31), self._headers()
        meta: Json = {"progressToken": id} if method == "tools/call" else {}
        if self._session == _STATELESS:
            meta |= _ENVELOPE
            headers["Mcp-Method"] = method
            headers |= {"Mcp-Name": encode_header_value(params["name"])} if "name" in params else {}
        params = params | {"_meta": params.get("_meta", {}) | meta} if meta else params
        try:
            answer = await self._exchange({"id": id, "method": method, "params": params}, headers)
        except asyncio.CancelledError:
            if self.has_begun and self._session != _STATELESS:
                await self._cancel(id)
            raise
        if error := as_dict(answer.get("error")):
            code = error["code"] if isinstance(error.get("code"), int) else types.INTERNAL_ERROR
            raise MCPError(code, text_at(error, "message") or "The server gave an error.")
        if self.status >= 300 or not isinstance(result := answer.get("result"), dict):
            raise ValueError("no result")
        return result

    async def _exchange(self, request: Json, headers: dict[str, str]) -> Json:
        with closing(await self._open(request, headers)) as answer:
            self.status = answer.status
            if request["method"] == "initialize":
                self._session = Session("", answer.headers.get("Mcp-Session-Id"))
            if not _has_events(answer):
                return _message_in((await answer.whole()).body)
            self._last_event_id = b""
            found = await self._follow(answer, request["id"])
        while found is None:
            found = await self._resume(request["id"])
        return found

    async def _resume(self, id: int) -> Json | None:
        """A server may end a stream any number of times. The caller's deadline bounds that."""
        if not self._last_event_id or self._session == _STATELESS:
            raise Broken(_NO_ANSWER)
        await asyncio.sleep(_RESUME_SECONDS)
        headers = self._headers() | {"Last-Event-ID": self._last_event_id.decode()}
        try:
            stream = await self._open(None, headers)
        except Unreachable as fault:
            raise Broken(str(fault)) from None
        with closing(stream):
            if stream.status != HTTPStatus.OK or not _has_events(stream):
                raise Broken(_NO_ANSWER)
            return await self._follow(stream, id)

    async def _follow(self, stream: Stream, id: int) -> Json | None:
        """The answer, or None if the stream ends or breaks before it."""
        with suppress(Broken):
            async with aclosing(events_of(stream)) as events:
                async for event in events:
                    message = _message_in(event.data) if event.data.startswith(b"{") else {}
                    self._last_event_id = event.id or self._last_event_id
                    is_answer = message.keys() & {"result", "error"}
                    if "method" in message:
                        await self._hear(message)
                    elif is_answer and str(message.get("id")) in (str(id), "None"):
                        await _drain(stream)
                        return message
        return None

    async def _hear(self, message: Json) -> None:
        """A server may ping, or ask for sampling or a form, and would wait for the answer."""
        if message["method"] == "notifications/progress":
            self._report(tools.progress_line(as_dict(message.get("params"))))
        elif "id" in message:
            refusal = {"error": {"code": types.METHOD_NOT_FOUND, "message": "Not supported."}}
            reply: Json = {"result": {}} if message["method"] == "ping" else refusal
            with suppress(OutboundError):
                await self._tell({"id": message["id"]} | reply)

    async def _cancel(self, id: int) -> None:
        with suppress(OutboundError, TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._tell({"method": "notifications/cancelled", "params": {"requestId": id}})

    async def _tell(self, message: Json) -> None:
        with closing(await self._open(message, self._headers())) as answer:
            await _drain(answer)

    async def _open(self, message: Json | None, headers: dict[str, str]) -> Stream:
        return await self._outbound.open(
            "POST" if message else "GET",
            self._url,
            headers=headers,
            body=wire.encode({"jsonrpc": "2.0"} | message) if message else None,
            timeout_seconds=self._timeout_seconds,
            max_bytes=ANSWER_BYTES,
        )

    def _headers(self) -> dict[str, str]:
        known = {"MCP-Protocol-Version": self._session.revision, "Mcp-Session-Id": self._session.id}
        return _HEADERS | {name: text for name, text in known.items() if text} | self._own_headers


def _has_events(stream: Stream) -> bool:
    return _EVENTS in stream.headers.get("Content-Type", "").lower()


def _message_in(body: bytes) -> Json:
    try:
        return as_dict(msgspec.json.decode(body))
    except RecursionError:
        raise ValueError("too deep") from None


async def _drain(stream: Stream) -> None:
    with suppress(OutboundError, TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await stream.whole()


async def _end_session(outbound: Outbound, url: str, headers: dict[str, str]) -> None:
    """The marketplace may have stopped meanwhile, and closed its client."""
    with suppress(Exception):
        await outbound.request(
            "DELETE",
            url,
            headers=headers,
            body=None,
            timeout_seconds=_CLOSING_SECONDS,
            max_bytes=ANSWER_BYTES,
        )
