"""A2A's requests over JSON-RPC or HTTP+JSON, in version 1.0 or 0.3."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import msgspec
from msgspec import UNSET

from piecework_adapters.connectors.a2a.answers import event_in
from piecework_adapters.connectors.calls import Access
from piecework_adapters.connectors.documents import as_dict, as_list
from piecework_adapters.connectors.parts import ANSWER_BYTES
from piecework_adapters.connectors.tool_lists import Json, text_at
from piecework_adapters.gateways.a2a.data_parts import is_too_large
from piecework_adapters.gateways.a2a.protocol import (
    OLDER_METHODS,
    A2aError,
    Code,
    Event,
    Message,
    OlderWriter,
    Part,
    Writer,
)
from piecework_adapters.net.lines import events_of
from piecework_adapters.net.outbound import AnswerTooLarge, Stream
from piecework_schemas import limits, wire
from piecework_schemas.runtimes import A2aRuntime

_JSON, _EVENTS = "application/json", "text/event-stream"
#: Some servers of 0.3 need this list, and some look in it for a mode of theirs by its exact name.
_OUTPUT_MODES = (
    *("text/plain", "text", "text/markdown", "text/html", "text/csv", "application/json"),
    *("application/pdf", "image/png", "image/jpeg", "*/*"),
)
_TOO_MANY_VALUES = (
    f"The agent's answer has over {limits.A2A_VALUES:,} JSON values. "
    "It can send larger data as JSON in a text part."
)
_PATHS = {
    "SendMessage": "/message:send",
    "SendStreamingMessage": "/message:stream",
    "GetTask": "/tasks/{}",
    "CancelTask": "/tasks/{}:cancel",
}
_CODES = {code.value: code for code in Code}
#: HTTP+JSON names an error as `INVALID_PARAMS` in 1.0, and as `InvalidParamsError` in 0.3.
_CODES_BY_NAME = {code.name.replace("_", "").removesuffix("ERROR"): code for code in Code}


class _OlderRestWriter(Writer):
    def message(self, message: Message) -> Json:
        written = super().message(message)
        written["content"] = written.pop("parts")
        return written

    def part(self, part: Part) -> Json:
        written = OlderWriter().part(part)
        del written["kind"]
        if part.data is not UNSET:
            return written | {"data": {"data": written["data"]}}
        if part.raw is not None:
            # The official SDK puts Base64 in these bytes, which JSON then encodes again.
            written["file"]["fileWithBytes"] = b64encode(written["file"].pop("bytes"))
        return written


class Transport:
    """Its methods raise `A2aError` and `OutboundError`."""

    def __init__(self, runtime: A2aRuntime, access: Access, timeout_seconds: float) -> None:
        self.is_older = runtime.protocol == "0.3"
        self.timeout_seconds = timeout_seconds
        #: Of the latest answer.
        self.status = 0
        #: The size of the events so far that have data parts, which are slow to read.
        self.data_bytes = 0
        self._runtime = runtime
        self._access = access
        self._is_rest = runtime.binding == "rest"

    async def send(self, message: Message, *, waits: bool) -> Event | None:
        return await self._ask("SendMessage", self._sending(message, waits))

    async def get(self, task_id: str) -> Event | None:
        return await self._ask("GetTask", {"id": task_id})

    async def cancel(self, task_id: str) -> None:
        await self._ask("CancelTask", {"id": task_id})

    async def stream(self, message: Message) -> AsyncGenerator[Event | None]:
        request = self._sending(message, waits=True)
        with closing(await self._open("SendStreamingMessage", request, _EVENTS)) as answer:
            if (
                answer.status >= 300
                or _EVENTS not in answer.headers.get("Content-Type", "").lower()
            ):
                yield await self._read((await answer.whole()).body)
                return
            async with aclosing(events_of(answer)) as events:
                async for event in events:
                    if event.data not in (b"", b"[DONE]"):
                        self.data_bytes += len(event.data) if b'"data"' in event.data else 0
                        yield await self._read(event.data)

    def _sending(self, message: Message, waits: bool) -> Json:
        if not self.is_older:
            configuration = {} if waits else {"returnImmediately": True}
            return {"message": Writer().message(message), "configuration": configuration}
        writer = _OlderRestWriter() if self._is_rest else OlderWriter()
        older = {"blocking": waits, "acceptedOutputModes": _OUTPUT_MODES}
        return {"message": writer.message(message), "configuration": older}

    async def _ask(self, method: str, params: Json) -> Event | None:
        with closing(await self._open(method, params, _JSON)) as answer:
            return await self._read((await answer.whole()).body)

    async def _open(self, method: str, params: Json, accepted: str) -> Stream:
        if self._runtime.tenant and not self.is_older:
            params = params | {"tenant": self._runtime.tenant}
        url, body = (self._as_rest if self._is_rest else self._as_rpc)(method, params)
        headers = {"A2A-Version": "0.3" if self.is_older else "1.0", "Accept": accepted}
        headers |= {} if body is None else {"Content-Type": _JSON}
        answer = await self._access.outbound.open(
            "GET" if body is None else "POST",
            url,
            headers=headers | self._access.keyed_headers(self._runtime.key_header),
            body=None if body is None else wire.encode(body),
            timeout_seconds=self.timeout_seconds,
            max_bytes=ANSWER_BYTES,
        )
        self.status = answer.status
        return answer

    def _as_rpc(self, method: str, params: Json) -> tuple[str, Json | None]:
        name = OLDER_METHODS[method] if self.is_older else method
        request = {"jsonrpc": "2.0", "id": uuid4().hex, "method": name, "params": params}
        return self._runtime.url or "", request

    def _as_rest(self, method: str, params: Json) -> tuple[str, Json | None]:
        prefix = "/v1" if self.is_older else f"/{params['tenant']}" if "tenant" in params else ""
        path = _PATHS[method].format(quote(params.get("id", ""), safe=""))
        url = (self._runtime.url or "").rstrip("/") + prefix + path
        return url, None if method == "GetTask" else params

    async def _read(self, body: bytes) -> Event | None:
        answer = await _decoded(body)
        if (error := as_dict(answer).get("error")) or self.status >= 300:
            raise self._error(as_dict(error or answer) or {"message": error})
        if answer is None:
            raise A2aError(None, "The agent's answer is not JSON.")
        result = answer if self._is_rest else as_dict(answer).get("result")
        return event_in(result, is_older_rest=self._is_rest and self.is_older)

    def _error(self, error: Json) -> A2aError:
        message = text_at(error, "message") or "The agent gave an error."
        if not self._is_rest:
            number = error.get("code")
            return A2aError(_CODES.get(number) if isinstance(number, int) else None, message)
        reasons = [text_at(each, "reason") for each in as_list(error.get("details"))]
        name = next(filter(None, reasons), text_at(error, "type")).upper().replace("_", "")
        missing = Code.METHOD_NOT_FOUND if self.status == HTTPStatus.NOT_FOUND else None
        return A2aError(_CODES_BY_NAME.get(name.removesuffix("ERROR"), missing), message)


async def _decoded(body: bytes) -> Any:
    """None if it is not JSON. Refuses more values than can be read without blocking the loop."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    if body.count(b",") >= limits.A2A_VALUES and await asyncio.to_thread(
        is_too_large, value, limits.NESTING_DEPTH
    ):
        raise AnswerTooLarge(_TOO_MANY_VALUES)
    return value
