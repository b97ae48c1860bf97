"""Requests to Apify's API, on behalf of one step."""

import asyncio
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from piecework_adapters.foreign.calls import Call
from piecework_adapters.foreign.http_answers import failure_of
from piecework_adapters.outbound import Broken, Response, Unreachable
from piecework_schemas import limits
from piecework_schemas.messages import Failure

_PAUSES_SECONDS = (0.1, 1, 3)
_Data = TypeVar("_Data")


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _Envelope(Struct, Generic[_Data]):
    data: _Data


class Api:
    def __init__(self, url: str, call: Call) -> None:
        self._url = URL(url)
        self._call = call
        #: Apify takes no idempotency key for a run, but it keeps the User-Agent that started one.
        self.mark = f"piecework ({call.assignment.step_id})"

    async def get(self, path: str, **query: str | int) -> Response:
        """Is tried again a few times, since a paid run may hang on it."""
        for pause_seconds in _PAUSES_SECONDS:
            try:
                response = await self._request("GET", path, query, None)
                if response.status < 500 and response.status != HTTPStatus.TOO_MANY_REQUESTS:
                    return response
            except (Broken, Unreachable):
                pass
            await asyncio.sleep(pause_seconds)
        return await self._request("GET", path, query, None)

    async def post(self, path: str, body: bytes | None = None, **query: str | int) -> Response:
        return await self._request("POST", path, query, body)

    async def _request(
        self, method: str, path: str, query: dict[str, str | int], body: bytes | None
    ) -> Response:
        access = self._call.access
        own = {"User-Agent": self.mark, "Content-Type": "application/json"}
        return await access.outbound.request(
            method,
            str((self._url / path).with_query(query)),
            headers=own | access.keyed_headers(),
            body=body,
            timeout_seconds=self._call.assignment.timeout_seconds,
            max_bytes=limits.RESULT_BYTES,
        )


def data_in(response: Response, kind: type[_Data]) -> _Data:
    return content_of(response, _Envelope[kind]).data  # type: ignore[valid-type]


def content_of(response: Response, kind: type[_Data]) -> _Data:
    if not 200 <= response.status < 300:
        failure = failure_of(response, is_repeatable=True, may_blame_input=False)
        # Whatever this request did, an earlier one may have started the run.
        raise Failed(msgspec.structs.replace(failure, nothing_done=False))
    try:
        return msgspec.json.decode(response.body, type=kind)
    except (ValueError, RecursionError):
        raise Failed(Failure("bad_answer", "The answer is not in Apify's format.")) from None
