"""The catalog's embeddings in the database, by the digests of the model and of the text."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from sqlalchemy import delete, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.search.entries import digest
from piecework.server.store.tables.search import search_vectors

NEAREST_TEXTS = 200
#: The most that pgvector indexes. Longer vectors are compared one by one.
_INDEXED_DIMENSIONS = 2_000
#: A younger vector may be for a listing that this process has yet to hear of.
_KEPT_UNUSED = timedelta(hours=1)


class Vectors:
    """PostgreSQL uses a partial index only for literals. Those here are a digest and an int."""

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
        await connection.execute(text(f"SET LOCAL hnsw.ef_search = {NEAREST_TEXTS}"))
        query = text(
            f"SELECT digest, {_typed(size)} <=> CAST(:asked AS real[])::vector({size}) AS distance "  # noqa: S608
            f"FROM search_vectors WHERE {self._of_size(size)} "
            f"ORDER BY distance LIMIT {NEAREST_TEXTS}"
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
