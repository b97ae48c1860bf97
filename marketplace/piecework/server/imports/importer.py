"""From a request to import to a listing that is live, or waits for its fields."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import asdict, replace

from piecework.server.imports import submitting
from piecework.server.imports.reimports import (
    visibility_if_keyed,
    with_earlier_access,
    with_earlier_import,
)
from piecework.server.market.callers import Caller
from piecework.server.market.contracts import Contract, tool_name
from piecework_adapters.drafting import sources
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.ids import listing_name
from piecework_adapters.drafting.surroundings import Surroundings
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited
from piecework_schemas.imports import Imported, ImportRequest
from piecework_schemas.manifests import Capability

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

T = TypeVar("T")


class Importer:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self._importing: list[str] = []
        self._processor = asyncio.Lock()

    async def run(self, caller: Caller, request: ImportRequest) -> Imported:
        caller.require("sell")
        await self._market.locker.unfunded.require(caller.account_id, len(request.document or ""))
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
        await market.mirror.refresh()
        document = await self._document(caller, request)
        agent = await self._aside(partial(sources.read, request, document))
        name = listing_name(request, agent)
        listing = f"{caller.account_name}/{name}"
        request = await with_earlier_import(market, listing, request, agent)
        keyed_as = await visibility_if_keyed(market, listing)
        if not request.target and request.baseline and request.baseline.target:
            agent = await self._aside(partial(sources.read, request, document))
        drafted = await self._aside(
            partial(draft, agent, name, request, self._surroundings(caller), keyed_as)
        )
        if request.dry_run:
            return Imported(**asdict(drafted), listing=None)
        return await submitting.submit(market, caller, request, drafted)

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

    def _surroundings(self, caller: Caller) -> Surroundings:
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
        return Surroundings(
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
