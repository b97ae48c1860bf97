"""What a new import of a listing builds on."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from piecework.server.imports import records
from piecework_adapters.drafting.origins import origin_of
from piecework_adapters.foreign.agents import ForeignAgent
from piecework_schemas.errors import Conflict
from piecework_schemas.imports import Baseline, ImportRequest
from piecework_schemas.manifests import Manifest, Visibility

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def latest(market: "Marketplace", listing: str) -> tuple[Manifest | None, Baseline | None]:
    """The manifest that waits, or else the one on sale; and its last import's baseline."""
    current = market.catalog.find(listing)
    async with market.database.snapshot() as connection:
        if not (record := await records.find(connection, listing)):
            return current.manifest if current else None, None
        manifest, baseline = await records.contents(connection, market.seals, listing)
    if current and (record.status == "live" or current.id != record.replaces_version_id):
        return current.manifest, baseline
    return manifest, baseline


async def visibility_if_keyed(market: "Marketplace", listing: str) -> Visibility | None:
    """The listing's visibility, if a credential is stored for it."""
    if not market.vault.origins(listing):
        return None
    manifest, _ = await latest(market, listing)
    return manifest.visibility if manifest else None


async def with_earlier_access(
    market: "Marketplace", listing: str, request: ImportRequest
) -> ImportRequest:
    stored = await market.vault.credential_of(listing, request.source_url)
    manifest = request.edited or (await latest(market, listing))[0]
    edited = manifest if manifest and _is_same_kind(manifest, request) else None
    return replace(request, credential=request.credential or stored, edited=edited)


async def with_earlier_import(
    market: "Marketplace", listing: str, request: ImportRequest, agent: ForeignAgent
) -> ImportRequest:
    manifest, baseline = await latest(market, listing)
    if not manifest:
        return request
    is_named = request.choices.name or request.edited
    is_same_kind = _is_same_kind(manifest, request)
    if not is_same_kind or not (is_named or (baseline and _is_same(request, agent, baseline))):
        again = ", or this one's name to replace it" if is_same_kind else ""
        raise Conflict(f"{listing} is another agent. Give a new name with --name{again}.")
    return replace(
        request, edited=request.edited or manifest, baseline=request.baseline or baseline
    )


def _is_same_kind(manifest: Manifest, request: ImportRequest) -> bool:
    return manifest.runtime.__struct_config__.tag == request.kind


def _is_same(request: ImportRequest, agent: ForeignAgent, baseline: Baseline) -> bool:
    """Many agents call themselves "server", and many files are "tools.json"."""
    sources = [url for url in (request.source_url, baseline.source_url) if url]
    is_elsewhere = len(set(map(origin_of, sources))) > 1
    shares_operations = any(each.name in baseline.operations for each in agent.operations)
    return shares_operations and not is_elsewhere and request.target in (None, baseline.target)
