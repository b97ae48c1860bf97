"""A request to the API, and how its parts are read. Each has a limit."""

import asyncio
import re
from functools import lru_cache
from typing import Any, TypeVar

from litestar import Request
from litestar.types import Scope

from piecework.server.market.callers import Caller
from piecework.server.marketplace import Marketplace
from piecework.server.store.paging import Window
from piecework.server.tasks.grants import Grant
from piecework_schemas import limits, wire
from piecework_schemas.documents import read_document, syntax_of
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge, Unauthenticated
from piecework_schemas.files import SEND_AS_FILE

T = TypeVar("T")

_DEFAULT_PAGE_ITEMS = 100
_WAIT = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?([^\s",;]*)', re.IGNORECASE)
_SECONDS = re.compile(r"\d{1,20}(\.\d{1,9})?", re.ASCII)


class Call(Request[Caller | None, Grant | None, Any]):
    @property
    def market(self) -> Marketplace:
        return market_of(self.scope)

    @property
    def caller(self) -> Caller:
        if not self.user:
            raise no_key()
        return self.user

    def header(self, name: bytes) -> str | None:
        """`name` is in lower case. This skips building the mapping of all headers."""
        for key, value in self.scope["headers"]:
            if key == name:
                return value.decode("latin-1")
        return None

    async def read(self, kind: type[T], most_bytes: int = limits.REQUEST_BYTES) -> T:
        return wire.decode(await self.read_bytes(most_bytes), kind)

    async def read_with_input(self, kind: type[T]) -> T:
        """A body that carries a task's input."""
        try:
            return await self.read(kind, limits.TASK_BYTES)
        except TooLarge as fault:
            raise TooLarge(f"{fault.detail} {SEND_AS_FILE}") from None

    async def read_document(self, kind: type[T], error: type[PieceworkError]) -> T:
        """A body in YAML, JSON or TOML. A large one can take seconds, hence the thread."""
        body = await self.read_bytes(limits.DOCUMENT_BYTES)
        syntax = syntax_of(self.header(b"content-type"))
        return await asyncio.to_thread(read_document, body, kind, error, syntax=syntax)

    async def read_bytes(self, most_bytes: int) -> bytes:
        size, pieces = int(self.header(b"content-length") or 0), []
        if size <= most_bytes:
            size, more = 0, True
            while more and size <= most_bytes:
                message = await self.receive()
                if message["type"] != "http.request":
                    raise InvalidRequest("The connection closed before the body was whole.")
                pieces.append(message["body"])
                size, more = size + len(message["body"]), message.get("more_body", False)
        if size > most_bytes:
            raise TooLarge(f"This body may be {most_bytes:,} bytes at most.")
        return b"".join(pieces)

    def wait_seconds(self) -> float:
        """From `Prefer: wait=SECONDS`. More than the limit counts as the limit."""
        return _wait_seconds(self.header(b"prefer") or "")

    def idempotency_key(self) -> str | None:
        key = self.header(b"idempotency-key")
        if key is not None and not 0 < len(key) <= limits.IDEMPOTENCY_KEY_CHARS:
            raise InvalidRequest(
                f"Idempotency-Key must have 1 to {limits.IDEMPOTENCY_KEY_CHARS} characters."
            )
        return key

    def window(self) -> Window:
        limit = whole_number("limit", self.query_params.get("limit"), _DEFAULT_PAGE_ITEMS)
        if not 1 <= limit <= limits.PAGE_ITEMS:
            raise InvalidRequest(f"limit must be from 1 to {limits.PAGE_ITEMS}.")
        return Window(self.query_params.get("cursor") or None, limit)


def market_of(scope: Scope) -> Marketplace:
    market: Marketplace = scope["state"]["market"]
    return market


@lru_cache(maxsize=64)
def _wait_seconds(prefer: str) -> float:
    if not (asked := _WAIT.search(prefer)):
        return 0
    if not _SECONDS.fullmatch(asked[1]):
        raise InvalidRequest("Prefer: wait needs a number of seconds, as in: wait=30")
    return min(float(asked[1]), limits.WAIT_SECONDS)


def no_key() -> Unauthenticated:
    return Unauthenticated("Send an API key, as: Authorization: Bearer KEY")


def whole_number(name: str, text: str | None, default: int) -> int:
    if not text:
        return default
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII):
        raise InvalidRequest(f"{name} must be a whole number.")
    return int(text)
