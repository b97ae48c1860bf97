"""Drafting an import on this machine, with no marketplace. It needs the full install."""

import asyncio
import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from piecework.rules.starter import starter_fields, synonyms_of
from piecework_adapters.connectors.agents import ForeignAgent
from piecework_adapters.connectors.calls import NO_FILES, wanted_parts
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.drafting import samples, sources
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.names import listing_name
from piecework_adapters.net import ssrf
from piecework_adapters.net.outbound import Outbound
from piecework_schemas.fields import Field
from piecework_schemas.imports import Draft, Imported, ImportRequest
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.messages import Result


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection: a large description is millions of objects that all survive."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_gc_paused()
def draft_locally(request: ImportRequest, command: Sequence[str] = ()) -> Imported:
    """Draft with no marketplace, against the starter fields. `command` is a local server's."""
    has_document = request.document is not None
    document = sources.document_in(request) if has_document else asyncio.run(_fetch(request))
    agent = sources.read(request, document)
    fields = (Field(**asdict(each), status="approved") for each in starter_fields())
    starter = DraftContext(fields, synonyms=synonyms_of(starter_fields()))
    name = listing_name(request, agent)
    if request.choices.samples:
        first = draft(agent, name, samples.before_samples(request), starter)
        request = asyncio.run(_sampled(request, agent, first, command))
    drafted = draft(agent, name, request, starter)
    return Imported(**asdict(drafted), listing=None)


def sample_locally(request: ImportRequest, command: Sequence[str]) -> ImportRequest:
    """Makes a local server's sample calls, which the marketplace cannot."""
    found = draft_locally(samples.before_samples(request), command).baseline.sampled
    choices = replace(request.choices, samples={}, sample_effects=())
    return replace(request, choices=choices, sampled=found)


async def _sampled(
    request: ImportRequest, agent: ForeignAgent, first: Draft, command: Sequence[str]
) -> ImportRequest:
    if not request.is_local_program:
        async with _outbound(request.url or request.source_url) as outbound:
            request = await sources.with_discovery(request, outbound)
            return await samples.sampled(
                request, agent, first, samples.over_http(request, outbound)
            )
    from piecework_adapters.connectors.mcp.stdio import StdioServer

    program, tools = StdioServer(command, os.environ), {v: k for k, v in first.baseline.ids.items()}

    async def send(_: Manifest, capability: Capability, input: dict[str, Any]) -> Result:
        wanted = wanted_parts(capability)
        return await program.call(tools[capability.id], input, wanted, NO_FILES, lambda _: None)

    async with program.running():
        return await samples.sampled(request, agent, first, send)


async def _fetch(request: ImportRequest) -> Any:
    async with _outbound(request.source_url) as outbound:
        return await sources.fetch(await sources.with_discovery(request, outbound), outbound)


def _outbound(typed_url: str | None) -> Outbound:
    """SSRF guard: allow a private address that the user typed, but no redirect to one."""
    host = (urlsplit(origin_of(typed_url)).hostname if typed_url else None) or ""
    address = ssrf.literal_address(host)
    is_private = address is not None and not ssrf.is_public(address)
    is_allowed = os.environ.get("PIECEWORK_ALLOW_PRIVATE_ENDPOINTS", "").lower() in ("1", "true")
    return Outbound(allow_private=is_private or is_allowed)
