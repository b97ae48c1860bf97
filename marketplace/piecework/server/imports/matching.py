"""What a seller's fields are matched against: the dictionary, its embeddings and the contracts."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from operator import mul

from piecework.rules.starter import synonyms_of
from piecework.server.accounts import prefixes
from piecework.server.accounts.callers import Caller
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import Contract, tool_name
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework.server.dictionary.near_duplicates import embed_fields, embed_in_time
from piecework.server.llm import Models
from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.matching import meaning_text
from piecework_schemas import limits
from piecework_schemas.manifests import Capability

#: The cosine from which a field is suggested, how many are, and the score that the least one gets.
_LEAST_COSINE, _NEAREST, _LEAST_SCORE = 0.5, 2, 0.6


@dataclass(frozen=True)
class MatchingContexts:
    catalog: Catalog
    dictionary: Dictionary
    models: Models

    async def of(self, caller: Caller, fields: Iterable[ForeignField]) -> DraftContext:
        """A snapshot, because the dictionary and the catalog change while a thread drafts."""
        nearest, catalog = await self._nearest(fields), self.catalog
        public = [entry.field for entry in self.dictionary.entries() if entry.is_visible_to(None)]
        contracts = {
            id: by_account[caller.account_id].contract
            for id, by_account in catalog.own_contracts.items()
            if caller.account_id in by_account
        } | catalog.contracts
        tools = {tool_name(id): id for id in contracts}
        return DraftContext(
            public,
            synonyms=synonyms_of(public),
            nearest=nearest,
            account=caller.account_name,
            is_own_id=partial(catalog.is_own_id, account_name=caller.account_name),
            contracts=contracts,
            on_sale=self._on_sale(),
            breach=partial(_breach, contracts, tools, caller.account_name),
        )

    def _on_sale(self) -> dict[str, bool]:
        """Only ids that need no own field, since no workflow is derived through the others."""
        index = self.catalog.index
        firsts = (next(iter(index.offers(id))) for id in index.capability_ids())
        return {
            it.capability.id: not prefixes.is_own(it.capability.id, it.listing.partition("/")[0])
            for it in firsts
            if it.capability.own_names.isdisjoint(it.capability.inputs)
        }

    async def _nearest(self, fields: Iterable[ForeignField]) -> dict[str, dict[str, float]]:
        if not (embedder := self.models.embedder):
            return {}
        by_need = sorted(fields, key=lambda each: not each.required)
        texts = list(dict.fromkeys(map(meaning_text, by_need)))[: limits.FIELDS_MATCHED_BY_MEANING]
        known = [each for each in self.dictionary.entries() if each.field.status == "approved"]
        await embed_fields(known, embedder)
        vectors = await embed_in_time(texts, embedder)
        found = await asyncio.to_thread(list, map(partial(nearest_fields, known), vectors))
        return dict(zip(texts, found, strict=False))


def nearest_fields(known: Sequence[FieldEntry], vector: Sequence[float]) -> dict[str, float]:
    cosines = ((sum(map(mul, vector, each.vector or ())), each.name) for each in known)
    return {
        name: min(1.0, cosine - _LEAST_COSINE + _LEAST_SCORE)
        for cosine, name in nlargest(_NEAREST, cosines)
        if cosine >= _LEAST_COSINE
    }


def _breach(
    contracts: dict[str, Contract], tools: dict[str, str], seller: str, capability: Capability
) -> str | None:
    if contract := contracts.get(capability.id):
        return contract.breach(capability, seller)
    if holder := tools.get(tool_name(capability.id)):
        return f'id: as a tool it would have the name of "{holder}"'
    return None
