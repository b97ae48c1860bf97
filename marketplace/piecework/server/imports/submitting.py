"""Puts a draft on the market in one commit: its proposals, its credential and its manifest."""

import asyncio
import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from piecework.server.imports import records
from piecework.server.imports.credentials import (
    endpoint_of,
    put_credential,
    require_confirmed_on_sale,
)
from piecework.server.imports.records import Promise, Record
from piecework.server.market import accounts, proposals
from piecework.server.market.callers import Caller
from piecework.server.market.editions import Edition
from piecework.server.market.mirror import Change
from piecework_adapters.drafting import sources
from piecework_adapters.outbound import AddressRefused
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, InvalidManifest, InvalidRequest, TooLarge, quoted
from piecework_schemas.fields import FieldProposal
from piecework_schemas.imports import Draft, Imported, ImportRequest
from piecework_schemas.manifests import Manifest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})")
_DATE = re.compile(r"\d{4}[^+]*")


async def submit(
    market: "Marketplace", caller: Caller, request: ImportRequest, draft: Draft
) -> Imported:
    manifest = _publishable(market, request, draft)
    listing = f"{caller.account_name}/{manifest.name}"
    awaited = await asyncio.to_thread(lambda: [Promise.of(each) for each in draft.proposed_fields])
    if request.credential and awaited:
        require_confirmed_on_sale(market, listing, manifest, draft.baseline, request.baseline)
    async with market.mirror.change() as change:
        if unknown := await accounts.first_unknown(change.connection, manifest.shared_with):
            raise InvalidManifest(f'shared_with: there is no account "{unknown}".')
        draft.manifest = manifest = await _numbered(market, change, listing, manifest)
        await _propose(market, change, caller, draft.proposed_fields)
        record = await _list(market, change, caller, manifest, draft, awaited)
        if request.credential:
            await put_credential(market, change, listing, manifest, request.credential)
        included = [draft.baseline.ids[name] for name in draft.baseline.included]
        await market.vault.release(change, listing, included)
    return Imported(**asdict(draft), listing=record.view(market.dictionary))


def _publishable(market: "Marketplace", request: ImportRequest, draft: Draft) -> Manifest:
    """What would be refused is refused now, and not after the operator's review."""
    if not (manifest := draft.manifest):
        reasons = (f" {quoted(each.name)}: {each.reason}" for each in draft.skipped[:3])
        raise InvalidRequest(f"The agent has nothing that can be imported.{''.join(reasons)}")
    if manifest.is_over_nats:
        return manifest
    if not (url := endpoint_of(manifest)):
        raise InvalidManifest("The description gives no address to call. Give one with --url.")
    try:
        market.outbound.check_url(url)
    except AddressRefused as fault:
        raise InvalidManifest(f"runtime.url: {fault}") from None
    sources.require_intended(request, url)
    return manifest


async def _numbered(
    market: "Marketplace", change: Change, listing: str, manifest: Manifest
) -> Manifest:
    """What is on sale already keeps its version. Anything else gets one that is unused."""
    if not (current := market.catalog.find(listing)):
        return manifest
    if replace(manifest, version=current.manifest.version) == current.manifest:
        return current.manifest
    used = await market.catalog.history(change.connection, current.listing.id)
    return replace(manifest, version=_unused(manifest.version, used))


def _unused(version: str, used: Collection[str]) -> str:
    """A date is not made into another day."""
    while version in used:
        last = None if _DATE.fullmatch(version) else _LAST_NUMBER.fullmatch(version)
        version = f"{last[1]}{int(last[2]) + 1}" if last else f"{version[:50]}+1"
    return version


async def _propose(
    market: "Marketplace", change: Change, caller: Caller, fields: list[FieldProposal]
) -> None:
    def is_new(field: FieldProposal) -> bool:
        entry = market.dictionary.entry(field.name)
        return (
            not entry or entry.proposed_by != caller.account_id or entry.field.status == "rejected"
        )

    edition = Edition(change, market.dictionary, caller, market.clock.now())
    try:
        await proposals.propose(edition, *filter(is_new, fields))
    except TooLarge as fault:
        raise TooLarge(f"{fault.detail} Begin with fewer operations, by --only.") from None
    except Conflict:
        raise Conflict("The dictionary changed during the import. Import again.") from None


async def _list(
    market: "Marketplace",
    change: Change,
    caller: Caller,
    manifest: Manifest,
    draft: Draft,
    awaited: list[Promise],
) -> Record:
    listing = f"{caller.account_name}/{manifest.name}"
    current = market.catalog.find(listing)
    record = Record(
        listing=listing,
        account_id=caller.account_id,
        version=manifest.version,
        status="waiting" if awaited else "live",
        problem=None,
        replaces_version_id=current.id if current else None,
        awaited=awaited,
        imported_at=market.clock.now(),
    )
    if record.awaited:
        await _require_room(change, record)
        # Every process then looks at it, in case its last field was approved a moment ago.
        await change.touch("field", record.awaited[0].name)
    else:
        await market.publisher.publish(change, caller, manifest, record.imported_at)
    await records.store(change.connection, market.seals, record, manifest, draft.baseline)
    return record


async def _require_room(change: Change, record: Record) -> None:
    others = await records.count_others_waiting(
        change.connection, record.account_id, record.listing
    )
    if others >= limits.WAITING_LISTINGS_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.WAITING_LISTINGS_PER_ACCOUNT} listings waiting."
        )
