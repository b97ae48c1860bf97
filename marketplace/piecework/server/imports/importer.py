"""From a request to import to a listing that is live, or waits for its fields.

MERGED:
Puts a draft on the market in one commit: its proposals, its credential and its manifest.
"""

import asyncio
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import asdict, replace

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.catalog.contracts import Contract, tool_name
from piecework.server.dictionary import proposals
from piecework.server.dictionary.changes import DictionaryChange
from piecework.server.imports import records
from piecework.server.imports.credentials import (
    endpoint_of,
    put_credential,
    require_confirmed_on_sale,
)
from piecework.server.imports.records import (
    FieldDigest,
    ImportRecord,
    visibility_if_keyed,
    with_earlier_access,
    with_earlier_import,
)
from piecework_adapters.drafting import sources
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.names import listing_name
from piecework_adapters.net.outbound import AddressRefused
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    InvalidManifest,
    InvalidRequest,
    RateLimited,
    TooLarge,
    quoted,
)
from piecework_schemas.fields import FieldProposal
from piecework_schemas.imports import Draft, Imported, ImportRequest
from piecework_schemas.manifests import Capability, Manifest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})")
_DATE = re.compile(r"\d{4}[^+]*")
T = TypeVar("T")


async def submit(
    market: "Marketplace", caller: Caller, request: ImportRequest, draft: Draft
) -> Imported:
    manifest = _publishable(market, request, draft)
    listing = f"{caller.account_name}/{manifest.name}"
    awaited = await asyncio.to_thread(
        lambda: [FieldDigest.of(each) for each in draft.proposed_fields]
    )
    if request.credential and awaited:
        require_confirmed_on_sale(market, listing, manifest, draft.baseline, request.baseline)
    async with market.cache.change() as change:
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

    edition = DictionaryChange(change, market.dictionary, caller, market.clock.now())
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
    awaited: list[FieldDigest],
) -> ImportRecord:
    listing = f"{caller.account_name}/{manifest.name}"
    current = market.catalog.find(listing)
    record = ImportRecord(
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
    await records.store(change.connection, market.cipher, record, manifest, draft.baseline)
    return record


async def _require_room(change: Change, record: ImportRecord) -> None:
    others = await records.count_others_waiting(
        change.connection, record.account_id, record.listing
    )
    if others >= limits.WAITING_LISTINGS_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.WAITING_LISTINGS_PER_ACCOUNT} listings waiting."
        )


class Importer:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self._importing: list[str] = []
        self._processor = asyncio.Lock()

    async def run(self, caller: Caller, request: ImportRequest) -> Imported:
        caller.require("sell")
        await self._market.file_access.unfunded.require(
            caller.account_id, len(request.document or "")
        )
        self._require_room(caller)
        self._importing.append(caller.account_id)
        try:
            return await self._run(caller, request)
        finally:
            self._importing.remove(caller.account_id)

    def _require_room(self, caller: Caller) -> None:
        own = self._importing.count(caller.account_id)
        if (
            own >= limits.IMPORTS_AT_ONCE_PER_ACCOUNT
            or len(self._importing) >= limits.IMPORTS_AT_ONCE
        ):
            raise RateLimited("Too many imports are under way. Try again shortly.", 2)

    async def _run(self, caller: Caller, request: ImportRequest) -> Imported:
        market = self._market
        await market.cache.refresh()
        document = await self._document(caller, request)
        agent = await self._aside(partial(sources.read, request, document))
        name = listing_name(request, agent)
        listing = f"{caller.account_name}/{name}"
        request = await with_earlier_import(market, listing, request, agent)
        keyed_as = await visibility_if_keyed(market, listing)
        if not request.target and request.baseline and request.baseline.target:
            agent = await self._aside(partial(sources.read, request, document))
        drafted = await self._aside(
            partial(draft, agent, name, request, self._context(caller), keyed_as)
        )
        if request.dry_run:
            return Imported(**asdict(drafted), listing=None)
        return await submit(market, caller, request, drafted)

    async def _document(self, caller: Caller, request: ImportRequest) -> Any:
        """A listing that is named is asked as it is called: with its credential, in its header."""
        if request.document is not None:
            return await self._aside(partial(sources.document_in, request))
        name = request.choices.name or (request.edited and request.edited.name)
        if name:
            request = await with_earlier_access(
                self._market, f"{caller.account_name}/{name}", request
            )
        return await sources.fetch(request, self._market.outbound)

    async def _aside(self, work: Callable[[], T]) -> T:
        """One at a time, since each further thread takes the interpreter from paid calls."""
        async with self._processor:
            return await asyncio.to_thread(work)

    def _context(self, caller: Caller) -> DraftContext:
        """A copy, for the market changes while a thread drafts."""
        entries, catalog = self._market.dictionary.entries(), self._market.catalog
        contracts = {
            id: by_account[caller.account_id].contract
            for id, by_account in catalog.own_contracts.items()
            if caller.account_id in by_account
        } | catalog.contracts
        own = replace(caller, operator=False)
        hidden = (entry for entry in entries if not entry.is_visible_to(own))
        tools = {tool_name(id): id for id in contracts}
        return DraftContext(
            (entry.field for entry in entries if entry.is_visible_to(own)),
            account=caller.account_name,
            reserved=(entry.name for entry in hidden if entry.field.status == "proposed"),
            contracts=contracts,
            breach=partial(_breach, contracts, tools, caller.account_name),
        )


def _breach(
    contracts: dict[str, Contract], tools: dict[str, str], seller: str, capability: Capability
) -> str | None:
    if contract := contracts.get(capability.id):
        return contract.breach(capability, seller)
    if holder := tools.get(tool_name(capability.id)):
        return f'id: as a tool it would have the name of "{holder}"'
    return None
