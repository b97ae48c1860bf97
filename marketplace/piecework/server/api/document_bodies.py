"""A request's body in YAML, JSON or TOML."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import TypeVar

from piecework.server.api.calls import Call
from piecework_schemas import limits
from piecework_schemas.document_lines import with_line
from piecework_schemas.documents import Syntax, read_document, syntax_of
from piecework_schemas.errors import PieceworkError

T = TypeVar("T")


@asynccontextmanager
async def document_in(
    request: Call, kind: type[T], error: type[PieceworkError]
) -> AsyncIterator[T]:
    body = await request.read_bytes(limits.DOCUMENT_BYTES)
    syntax = syntax_of(request.header(b"content-type"))
    async with document_from(request, body, syntax, kind, error) as document:
        yield document


@asynccontextmanager
async def document_from(
    request: Call, body: bytes, syntax: Syntax | None, kind: type[T], error: type[PieceworkError]
) -> AsyncIterator[T]:
    """An `error` within is told its line. A large body can take seconds, hence the threads."""
    heavy_jobs, is_large = request.market.admission.heavy_jobs, len(body) > limits.REQUEST_BYTES
    async with heavy_jobs.turn(request.sender) if is_large else nullcontext():
        document = await asyncio.to_thread(
            read_document,
            body,
            kind,
            error,
            syntax=syntax,
            schemas=request.market.dictionary.schema_of,
        )
    try:
        yield document
    except error as fault:
        raise type(fault)(await asyncio.to_thread(with_line, fault.detail, body, syntax)) from None
