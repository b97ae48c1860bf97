"""Which of the catalog's texts are near a query in meaning."""

import asyncio
from array import array
from collections.abc import Container

from sqlalchemy import func

from piecework.server.market.search.allowances import Allowance
from piecework.server.market.search.vectors import Vectors
from piecework.server.store.database import Database
from piecework_adapters.models import BadAnswer, Embedder, ModelUnavailable
from piecework_schemas import limits

_STRANGERS = ""
_REMEMBERED_QUERIES = 1_000
_PATIENCE_SECONDS = 2
#: Models differ in how near they put unrelated texts, so the bar also rises with the nearest.
_LEAST_COSINE = 0.3
_SHARE_OF_NEAREST = 0.8


class Meanings:
    def __init__(self, database: Database, embedder: Embedder, vectors: Vectors) -> None:
        self._database = database
        self._embedder = embedder
        self._vectors = vectors
        #: By asker too, as a quick answer would tell one what another has looked for.
        self._remembered: dict[tuple[str, str], array[float]] = {}
        self._is_away = False

    async def likeness(
        self, text: str, asker: str | None, used: Container[str]
    ) -> dict[str, float]:
        """Cosines by digest, among those `used`. There are none if `text` cannot be embedded."""
        if not (vector := await self._vector(asker or _STRANGERS, " ".join(text.lower().split()))):
            return {}
        async with self._database.transaction() as connection:
            nearest = await self._vectors.nearest(connection, vector.tolist())
            if unused := [digest for digest in nearest if digest not in used]:
                await self._vectors.drop(connection, unused)
        cosines = {digest: cosine for digest, cosine in nearest.items() if digest in used}
        bar = max(_LEAST_COSINE, _SHARE_OF_NEAREST * max(cosines.values(), default=0))
        return {digest: cosine for digest, cosine in cosines.items() if cosine >= bar}

    async def try_again(self) -> None:
        """After a failure, searches do not wait for the embedder until this is called."""
        self._is_away = False

    async def _vector(self, asker: str, text: str) -> "array[float] | None":
        vector = self._remembered.pop((asker, text), None) or await self._embed(asker, text)
        if vector:
            self._remembered[asker, text] = vector
        if len(self._remembered) > _REMEMBERED_QUERIES:
            del self._remembered[next(iter(self._remembered))]
        return vector

    async def _embed(self, asker: str, text: str) -> "array[float] | None":
        if self._is_away or not await self._may_embed(asker):
            return None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return array("f", (await self._embedder.embed([text]))[0])
        except (ModelUnavailable, TimeoutError):
            self._is_away = True
        except BadAnswer:
            pass
        return None

    async def _may_embed(self, asker: str) -> bool:
        today = func.date(func.timezone("UTC", func.now()))
        async with self._database.connection() as connection:
            return await Allowance("query", asker, today, limits.DAILY_EMBEDDED_QUERIES).spend(
                connection
            )
