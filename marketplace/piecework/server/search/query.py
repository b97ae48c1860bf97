"""Catalog search: parses queries, and answers them from the index and the embeddings."""

import logging
from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_

import msgspec
from msgspec.structs import replace
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.db import pgvector
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.jobs import BackgroundJobs
from piecework.server.llm import Models
from piecework.server.search import ranking
from piecework.server.search.embeddings import EmbeddingQueue, SemanticSearch, VectorStore
from piecework.server.search.index import OPEN, Indexer, SearchEntry, tag
from piecework.server.search.ranking import Candidates, Relevance
from piecework_adapters.llm.interfaces import Embedder
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.explanations import scores
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas import wire
from piecework_schemas.catalog import SearchHit, SearchQuery
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.pages import Page

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 1
_EMBEDDER_RETRY_SECONDS = 3


class CatalogSearch:
    def __init__(
        self,
        cache: ReplicatedCache,
        catalog: Catalog,
        dictionary: Dictionary,
        profiles: Profiles,
        models: Models,
        database: Database,
    ) -> None:
        self._catalog = catalog
        self._dictionary = dictionary
        self._profiles = profiles
        self._models = models
        self._database = database
        self._indexer = Indexer(catalog, dictionary, profiles, self._embed_later)
        self._index = self._indexer.index
        self._embedding_queue: EmbeddingQueue | None = None
        self._semantic: SemanticSearch | None = None
        cache.follow("listing", self._note_listings)
        cache.follow("field", self._note_fields)

    async def start(self, background: BackgroundJobs) -> None:
        """The index is built in the background. Only a search or a goal waits for it."""
        if self._models.embedder:
            await self._start_semantic_search(self._models.embedder, background)
        await self._rescore()
        background.every(_REFRESH_SECONDS, self._indexer.catch_up, name="Indexer.catch_up")()
        background.every(_REFRESH_SECONDS, self._rescore, name="Finder._rescore")

    async def search(
        self, query: SearchQuery, window: PageRequest, account_id: str | None
    ) -> Page[SearchHit]:
        await self._indexer.catch_up()
        query = replace(
            query, input=self._field("input", query), output=self._field("output", query)
        )
        relevance = await self._relevance(query.q, account_id) if query.q.strip() else None
        page = ranking.page_of(self._index, query, relevance, window)
        return Page([self._hit(entry) for entry in page.items], page.next)

    async def candidates_for(
        self, goal: str, constraints: RoutingConstraints, *, by_meaning: bool
    ) -> Candidates:
        """A goal's candidates, among the listings that the customer may use and allows."""
        await self._indexer.catch_up()
        if by_meaning:
            relevance = await self._relevance(goal, constraints.customer_id)
        else:
            relevance = Relevance(self._index, goal, {})
        return Candidates(self._index, relevance, self._usable(constraints))

    def _usable(self, constraints: RoutingConstraints) -> int:
        usable = self._index.tags[OPEN] | self._index.tags[tag("customer", constraints.customer_id)]
        if constraints.allow:
            usable &= self._named(constraints.allow)
        return usable & ~self._named(constraints.deny)

    async def _relevance(self, text: str, account_id: str | None) -> Relevance:
        semantic, index = self._semantic, self._index
        similarity = await semantic.similarity(text, account_id, index.texts) if semantic else {}
        return Relevance(index, text, similarity)

    def _named(self, names: Collection[str]) -> int:
        """The entries of these accounts (ACCOUNT) and listings (ACCOUNT/NAME)."""
        versions = filter(None, map(self._catalog.find, names))
        listings = [self._index.of_listing(version.listing.id) for version in versions]
        return reduce(or_, listings + [self._index.tags[tag("account", n)] for n in names], 0)

    def _field(self, side: str, query: SearchQuery) -> str | None:
        if not (name := getattr(query, side)):
            return None
        if (
            not self._dictionary.find(name)
            and self._index.tags[tag(side, name)] & self._index.listed()
        ):
            return str(name)
        if not (entry := self._dictionary.find(name)):
            raise InvalidRequest(f"{side}: {self._dictionary.explain_unknown(name)}")
        return entry.name

    def _hit(self, entry: SearchEntry) -> SearchHit:
        offer, capability = entry.offer, entry.offer.capability
        shown = entry.version.listing.presentation
        return SearchHit(
            title=shown.title,
            icon_url=shown.icon_url,
            categories=shown.categories,
            listing=offer.listing,
            version=offer.version,
            admitted=offer.admitted,
            capability=capability.id,
            description=capability.description,
            use_when=capability.use_when,
            inputs=capability.inputs,
            optional_inputs=capability.optional_inputs,
            outputs=capability.outputs,
            optional_outputs=capability.optional_outputs,
            price=capability.price,
            scores=scores(offer, self._profiles),
        )

    async def _start_semantic_search(self, embedder: Embedder, background: BackgroundJobs) -> None:
        async with self._database.connection() as connection:
            if not await pgvector.turn_on(connection):
                log.warning("The database has no pgvector, so the catalog is searched by words.")
                return
        vectors = VectorStore(embedder.name)
        self._embedding_queue = EmbeddingQueue(self._database, embedder, vectors)
        self._semantic = SemanticSearch(self._database, embedder, vectors)
        background.every(
            _REFRESH_SECONDS, self._embedding_queue.embed_pending, name="Backlog.work_off"
        )
        background.every(
            _EMBEDDER_RETRY_SECONDS, self._semantic.try_again, name="Meanings.try_again"
        )

    def _embed_later(self, entries: list[SearchEntry]) -> None:
        if self._embedding_queue:
            self._embedding_queue.add(entries)

    async def _rescore(self) -> None:
        async with self._database.connection() as connection:
            await self._indexer.rescore(connection)

    async def _note_listings(self, _: AsyncConnection, ids: Collection[str] | None) -> None:
        self._indexer.note_listings(ids)

    async def _note_fields(self, _: AsyncConnection, names: Collection[str] | None) -> None:
        self._indexer.note_fields(names or ())


def read_query(parameters: Mapping[str, str]) -> SearchQuery:
    """A query from URL parameters. An empty parameter counts as not given."""
    given = {name: value for name, value in parameters.items() if value}
    try:
        return msgspec.convert(given, SearchQuery, strict=False, dec_hook=_amount)
    except msgspec.ValidationError as fault:
        raise InvalidRequest(wire.explain(fault, SearchQuery)) from None


def _amount(_: type, text: object) -> Money:
    return Money.parse(text)
