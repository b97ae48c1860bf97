"""Drafting an import on this machine, with no marketplace. It needs the full install."""

import asyncio
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict

from piecework.rules.starter import starter_fields
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.drafting import sources
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.names import listing_name
from piecework_adapters.net import ssrf
from piecework_adapters.net.outbound import Outbound
from piecework_schemas.fields import Field
from piecework_schemas.imports import Imported, ImportRequest


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection: a large description is millions of objects that all survive."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_gc_paused()
def draft_locally(request: ImportRequest) -> Imported:
    """Draft with no marketplace, against the starter fields."""
    has_document = request.document is not None
    document = sources.document_in(request) if has_document else asyncio.run(_fetch(request))
    agent = sources.read(request, document)
    starter = DraftContext(Field(**asdict(each), status="approved") for each in starter_fields())
    drafted = draft(agent, listing_name(request, agent), request, starter)
    return Imported(**asdict(drafted), listing=None)


async def _fetch(request: ImportRequest) -> Any:
    """SSRF guard: allow a private address that the user typed, but no redirect to one."""
    host = urlsplit(origin_of(request.source_url or "")).hostname or ""
    address = ssrf.literal_address(host)
    is_private = address is not None and not ssrf.is_public(address)
    is_allowed = os.environ.get("PIECEWORK_ALLOW_PRIVATE_ENDPOINTS", "").lower() in ("1", "true")
    async with Outbound(allow_private=is_private or is_allowed) as outbound:
        return await sources.fetch(await sources.with_discovery(request, outbound), outbound)
