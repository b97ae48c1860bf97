"""Semantic search: embeddings of the catalog's texts and of queries, compared with pgvector."""

import asyncio
import logging
from array import array
from collections.abc import AsyncIterator, Collection, Container, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import islice

from sqlalchemy import delete, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import Database
from piecework.server.db.tables.market import search_vectors
from piecework.server.search.daily_quota import DailyQuota
from piecework.server.search.index import SearchEntry, digest
from piecework_adapters.llm.interfaces import BadAnswer, Embedder, ModelUnavailable
from piecework_schemas import limits

log = logging.getLogger(__name__)

_NEAREST_TEXTS = 200
#: The most that pgvector indexes. Longer vectors are compared one by one.
_INDEXED_DIMENSIONS = 2_000
#: A younger vector may be for a listing that this process has yet to hear of.
_KEPT_UNUSED = timedelta(hours=1)
_TEXTS_PER_BATCH = 32
_EMBEDDING_LOCK = 0x736561726368  # "search"
_ANONYMOUS = ""
_CACHED_QUERIES = 1_000
_QUERY_TIMEOUT_SECONDS = 2
#: Models differ in how close they put unrelated texts, so the threshold follows the best match too.
_LEAST_COSINE = 0.3
_SHARE_OF_NEAREST = 0.8


class VectorStore:
    """Stores the catalog's embeddings, keyed by the digests of the model and of the text.

    PostgreSQL uses a partial index only for literals, so a digest and an int are written into the
    SQL.
    """

    def __init__(self, model_name: str) -> None:
        self._model = digest(model_name)
        self._is_ours = search_vectors.c.model == self._model
        self._indexed: set[int] = set()

    async def missing(self, connection: AsyncConnection, digests: Collection[str]) -> set[str]:
        column = search_vectors.c.digest
        stored = await connection.scalars(select(column).where(self._is_ours, column.in_(digests)))
        missing = set(digests).difference(stored)
        if len(missing) < len(digests) and not self._indexed:
            # A restore brings back the vectors without their index.
            size = select(func.cardinality(search_vectors.c.vector)).where(self._is_ours).limit(1)
            await self._make_index(connection, (await connection.execute(size)).scalar_one())
        return missing

    async def save(self, connection: AsyncConnection, vectors: Mapping[str, list[float]]) -> None:
        for dimensions in {len(vector) for vector in vectors.values()} - self._indexed:
            await self._make_index(connection, dimensions)
        statement = insert(search_vectors).values(model=self._model, embedded_at=func.now())
        rows = [{"digest": key, "vector": vector} for key, vector in vectors.items()]
        await connection.execute(statement.on_conflict_do_nothing(), rows)

    async def nearest(self, connection: AsyncConnection, vector: list[float]) -> dict[str, float]:
        """The cosines of the nearest texts, by digest. It needs a transaction."""
        size = len(vector)
        await connection.execute(text(f"SET LOCAL hnsw.ef_search = {_NEAREST_TEXTS}"))
        query = text(
            f"SELECT digest, {_typed(size)} <=> CAST(:asked AS real[])::vector({size}) AS distance "  # noqa: S608
            f"FROM search_vectors WHERE {self._of_size(size)} "
            f"ORDER BY distance LIMIT {_NEAREST_TEXTS}"
        )
        rows = await connection.execute(query, {"asked": vector})
        return {row.digest: 1 - row.distance for row in rows}

    async def drop(self, connection: AsyncConnection, digests: Collection[str]) -> None:
        is_old = search_vectors.c.embedded_at < func.now() - _KEPT_UNUSED
        unused = search_vectors.c.digest.in_(digests)
        await connection.execute(delete(search_vectors).where(self._is_ours, unused, is_old))

    def index_statement(self, size: int) -> str:
        return (
            f"CREATE INDEX IF NOT EXISTS search_vectors_{self._model}_{size} ON search_vectors "
            f"USING hnsw ({_typed(size)} vector_cosine_ops) WHERE {self._of_size(size)}"
        )

    async def _make_index(self, connection: AsyncConnection, size: int) -> None:
        if size <= _INDEXED_DIMENSIONS:
            await connection.execute(text(self.index_statement(size)))
        self._indexed.add(size)

    def _of_size(self, size: int) -> str:
        return f"model = '{self._model}' AND cardinality(vector) = {size}"


def _typed(size: int) -> str:
    return f"(search_vectors.vector::vector({size}))"


class EmbeddingQueue:
    """Embeds the catalog's texts in the background, each once for all processes and restarts."""

    def __init__(self, database: Database, embedder: Embedder, vectors: VectorStore) -> None:
        self._database = database
        self._embedder = embedder
        self._vectors = vectors
        #: By the digest of its text, an entry that may have no vector yet.
        self._pending: dict[str, SearchEntry] = {}
        self._is_failing = False

    def add(self, entries: Iterable[SearchEntry]) -> None:
        """Queues only the public entries of admitted sellers.

        That way no private text reaches the model, and nobody can run up the operator's bill just
        by signing up.
        """
        self._pending |= {digest(entry.text()): entry for entry in entries if entry.is_open}

    async def embed_pending(self) -> None:
        if not self._pending:
            return
        try:
            async with self._advisory_lock() as is_ours:
                for _ in range(0, len(self._pending) if is_ours else 0, _TEXTS_PER_BATCH):
                    await self._embed_batch()
            self._is_failing = False
        except ModelUnavailable as fault:
            if not self._is_failing:
                log.warning("New listings are found by their words alone for now. %s", fault)
            self._is_failing = True

    @asynccontextmanager
    async def _advisory_lock(self) -> AsyncIterator[bool]:
        """One process embeds at a time. Its lock ends with its connection, even in a crash."""
        connection = await self._database.connect()
        try:
            yield await connection.fetchval("SELECT pg_try_advisory_lock($1)", _EMBEDDING_LOCK)
        finally:
            connection.terminate()

    async def _embed_batch(self) -> None:
        batch = list(islice(self._pending, _TEXTS_PER_BATCH))
        async with self._database.connection() as connection:
            missing = await self._vectors.missing(connection, batch)
        if missing:
            await self._embed(sorted(missing))
        for key in batch:
            del self._pending[key]

    async def _embed(self, digests: list[str]) -> None:
        try:
            vectors = await self._embedder.embed([self._pending[key].text() for key in digests])
        except BadAnswer as fault:
            await self._embed_singly(digests, fault)
        else:
            async with self._database.connection() as connection:
                await self._vectors.save(connection, dict(zip(digests, vectors, strict=True)))

    async def _embed_singly(self, digests: list[str], fault: BadAnswer) -> None:
        """A text that the model refuses must not keep the others waiting."""
        if len(digests) == 1:
            log.warning("%s was not embedded. %s", self._pending[digests[0]].offer.listing, fault)
            return
        for key in digests:
            await self._embed([key])


class SemanticSearch:
    """Finds the catalog's texts that are near a query in meaning."""

    def __init__(self, database: Database, embedder: Embedder, vectors: VectorStore) -> None:
        self._database = database
        self._embedder = embedder
        self._vectors = vectors
        #: Keyed by account too, or a fast answer would reveal what another has searched for.
        self._query_vectors: dict[tuple[str, str], array[float]] = {}
        self._is_unavailable = False

    async def similarity(
        self, text: str, asker: str | None, used: Container[str]
    ) -> dict[str, float]:
        """Cosines by digest, among those `used`. It is empty if `text` cannot be embedded."""
        if not (vector := await self._vector(asker or _ANONYMOUS, " ".join(text.lower().split()))):
            return {}
        async with self._database.transaction() as connection:
            nearest = await self._vectors.nearest(connection, vector.tolist())
            if unused := [digest for digest in nearest if digest not in used]:
                await self._vectors.drop(connection, unused)
        cosines = {digest: cosine for digest, cosine in nearest.items() if digest in used}
        threshold = max(_LEAST_COSINE, _SHARE_OF_NEAREST * max(cosines.values(), default=0))
        return {digest: cosine for digest, cosine in cosines.items() if cosine >= threshold}

    async def try_again(self) -> None:
        """After a failure, searches do not wait for the embedder until this is called."""
        self._is_unavailable = False

    async def _vector(self, asker: str, text: str) -> "array[float] | None":
        vector = self._query_vectors.pop((asker, text), None) or await self._embed(asker, text)
        if vector:
            self._query_vectors[asker, text] = vector
        if len(self._query_vectors) > _CACHED_QUERIES:
            del self._query_vectors[next(iter(self._query_vectors))]
        return vector

    async def _embed(self, asker: str, text: str) -> "array[float] | None":
        if self._is_unavailable or not await self._may_embed(asker):
            return None
        try:
            async with asyncio.timeout(_QUERY_TIMEOUT_SECONDS):
                return array("f", (await self._embedder.embed([text]))[0])
        except (ModelUnavailable, TimeoutError):
            self._is_unavailable = True
        except BadAnswer:
            pass
        return None

    async def _may_embed(self, asker: str) -> bool:
        today = func.date(func.timezone("UTC", func.now()))
        async with self._database.connection() as connection:
            return await DailyQuota("query", asker, today, limits.DAILY_EMBEDDED_QUERIES).spend(
                connection
            )
