"""A request to the API: its caller, headers, query and body, each read within a limit."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, TypeVar

from litestar import Request

from piecework.sdk.client.config import LOOPBACK
from piecework.server.accounts.callers import Caller
from piecework.server.admission.rate_limit import network_of
from piecework.server.admission.tickets import current_ticket
from piecework.server.catalog.scope import CatalogScope
from piecework.server.db.pagination import PageRequest
from piecework.server.marketplace import Marketplace
from piecework.server.pacing import pace
from piecework.server.tasks.grants import Grant
from piecework_schemas import limits, wire
from piecework_schemas.documents.reader import Syntax, read_document, syntax_of, with_line
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge, Unauthenticated
from piecework_schemas.files import SEND_AS_FILE

T = TypeVar("T")

_DEFAULT_PAGE_ITEMS = 100
_WAIT = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?([^\s",;]*)', re.IGNORECASE)
_SECONDS = re.compile(r"\d{1,20}(\.\d{1,9})?", re.ASCII)


class ApiRequest(Request[Caller | None, Grant | None, Any]):
    _raw_headers: dict[bytes, bytes] | None = None

    @property
    def market(self) -> Marketplace:
        market: Marketplace = self.scope["state"]["market"]
        return market

    @property
    def caller(self) -> Caller:
        if not self.user:
            raise missing_key_error()
        return self.user

    @property
    def origin(self) -> str:
        return self.market.settings.origin(str(self.base_url))

    @property
    def address(self) -> str:
        """The client's IP address or network, as rate limits count it."""
        client = self.scope["client"]
        return network_of(client[0]) if client else ""

    @property
    def is_local(self) -> bool:
        """Whether it came straight from this machine. It must grant nothing."""
        return self.url.hostname in LOOPBACK and not self.header(b"x-forwarded-for")

    @property
    def sender(self) -> str:
        """The caller's account id, or the address if there is no caller."""
        return self.user.account_id if self.user else self.address

    def header(self, name: bytes) -> str | None:
        """`name` is in lower case. If the header is repeated, the first one counts."""
        if self._raw_headers is None:
            self._raw_headers = dict(reversed(self.scope["headers"]))  # type: ignore[call-overload]
        value = self._raw_headers.get(name)
        return None if value is None else value.decode("latin-1")

    async def read(self, kind: type[T], most_bytes: int = limits.REQUEST_BYTES) -> T:
        return wire.decode(await self.read_bytes(most_bytes), kind)

    async def read_with_input(self, kind: type[T]) -> T:
        """Read a body that carries a task's input, which has a larger limit."""
        try:
            return await self.read(kind, limits.TASK_BYTES)
        except TooLarge as fault:
            raise TooLarge(f"{fault.detail} {SEND_AS_FILE}") from None

    async def read_bytes(self, most_bytes: int) -> bytes:
        declared, size, pieces = int(self.header(b"content-length") or 0), 0, []
        more = declared <= most_bytes
        while more and size <= most_bytes:
            if max(size, declared) > limits.REQUEST_BYTES:
                seller_id = self.auth.seller_id if self.auth else None
                account_id = self.user.account_id if self.user else seller_id
                await current_ticket().reserve_body_memory(account_id, declared or most_bytes)
            message = await self.receive()
            if message["type"] != "http.request":
                raise InvalidRequest("The connection closed before the body was whole.")
            pieces.append(message["body"])
            size, more = size + len(message["body"]), message.get("more_body", False)
        if max(size, declared) > most_bytes:
            raise TooLarge(f"This body may be {most_bytes:,} bytes at most.")
        if size > limits.REQUEST_BYTES:
            await current_ticket().resume(size)
            await pace()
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

    def flag(self, name: str) -> bool:
        """A query parameter that is false unless it is given."""
        if (text := self.query_params.get(name, "false")) not in ("true", "false"):
            raise InvalidRequest(f"{name} must be one of: true, false.")
        return text == "true"

    def page_request(self) -> PageRequest:
        limit = whole_number("limit", self.query_params.get("limit"), _DEFAULT_PAGE_ITEMS)
        if not 1 <= limit <= limits.PAGE_ITEMS:
            raise InvalidRequest(f"limit must be from 1 to {limits.PAGE_ITEMS}.")
        return PageRequest(self.query_params.get("cursor") or None, limit)


@lru_cache(maxsize=64)
def _wait_seconds(prefer: str) -> float:
    if not (asked := _WAIT.search(prefer)):
        return 0
    if not _SECONDS.fullmatch(asked[1]):
        raise InvalidRequest("Prefer: wait needs a number of seconds, as in: wait=30")
    return min(float(asked[1]), limits.WAIT_SECONDS)


def missing_key_error() -> Unauthenticated:
    return Unauthenticated("Send an API key, as: Authorization: Bearer KEY")


def whole_number(name: str, text: str | None, default: int) -> int:
    if not text:
        return default
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII):
        raise InvalidRequest(f"{name} must be a whole number.")
    return int(text)


@asynccontextmanager
async def request_document(
    request: ApiRequest, kind: type[T], error: type[PieceworkError]
) -> AsyncIterator[T]:
    body = await request.read_bytes(limits.DOCUMENT_BYTES)
    syntax = syntax_of(request.header(b"content-type"))
    async with parse_document(request, body, syntax, kind, error) as document:
        yield document


@asynccontextmanager
async def parse_document(
    request: ApiRequest,
    body: bytes,
    syntax: Syntax | None,
    kind: type[T],
    error: type[PieceworkError],
) -> AsyncIterator[T]:
    """Parse YAML, JSON or TOML. An `error` raised in the block gets its line number added.

    A large body can take seconds, so the work is done in threads.
    """
    heavy_jobs, is_large = request.market.admission.heavy_jobs, len(body) > limits.REQUEST_BYTES
    async with heavy_jobs.turn(request.sender) if is_large else nullcontext():
        document = await asyncio.to_thread(
            read_document,
            body,
            kind,
            error,
            syntax=syntax,
            schemas=request.market.dictionary.schema_of,
            own=partial(_own_schemas, request),
        )
    try:
        yield document
    except error as fault:
        raise type(fault)(await asyncio.to_thread(with_line, fault.detail, body, syntax)) from None


def _own_schemas(request: ApiRequest, capability_id: str) -> dict[str, object]:
    scope = CatalogScope(
        request.market.catalog, request.user.account_id if request.user else "", ()
    )
    return {each.name: each.schema for each in scope.fields(capability_id)}
