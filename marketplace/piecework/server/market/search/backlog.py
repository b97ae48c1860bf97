"""Embeds the catalog's texts in the background, each once for all processes and restarts."""

import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import islice

from piecework.server.market.search.entries import Entry, digest
from piecework.server.market.search.vectors import Vectors
from piecework.server.store.database import Database
from piecework_adapters.models import BadAnswer, Embedder, ModelUnavailable

log = logging.getLogger(__name__)

_TEXTS_PER_BATCH = 32
_EMBEDDING_LOCK = 0x736561726368  # "search"


class Backlog:
    def __init__(self, database: Database, embedder: Embedder, vectors: Vectors) -> None:
        self._database = database
        self._embedder = embedder
        self._vectors = vectors
        #: By the digest of its text, an entry that may have no vector yet.
        self._due: dict[str, Entry] = {}
        self._is_failing = False

    def add(self, entries: Iterable[Entry]) -> None:
        """No private text leaves, and nobody can run up the operator's bill just by signing up."""
        self._due |= {digest(entry.text()): entry for entry in entries if entry.is_open}

    async def work_off(self) -> None:
        if not self._due:
            return
        try:
            async with self._turn() as is_ours:
                for _ in range(0, len(self._due) if is_ours else 0, _TEXTS_PER_BATCH):
                    await self._work_off_batch()
            self._is_failing = False
        except ModelUnavailable as fault:
            if not self._is_failing:
                log.warning("New listings are found by their words alone for now. %s", fault)
            self._is_failing = True

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[bool]:
        """One process embeds at a time. Its lock ends with its connection, even in a crash."""
        connection = await self._database.connect()
        try:
            yield await connection.fetchval("SELECT pg_try_advisory_lock($1)", _EMBEDDING_LOCK)
        finally:
            connection.terminate()

    async def _work_off_batch(self) -> None:
        batch = list(islice(self._due, _TEXTS_PER_BATCH))
        async with self._database.connection() as connection:
            missing = await self._vectors.missing(connection, batch)
        if missing:
            await self._embed(sorted(missing))
        for key in batch:
            del self._due[key]

    async def _embed(self, digests: list[str]) -> None:
        try:
            vectors = await self._embedder.embed([self._due[key].text() for key in digests])
        except BadAnswer as fault:
            await self._embed_singly(digests, fault)
        else:
            async with self._database.connection() as connection:
                await self._vectors.save(connection, dict(zip(digests, vectors, strict=True)))

    async def _embed_singly(self, digests: list[str], fault: BadAnswer) -> None:
        """A text that the model refuses must not keep the others waiting."""
        if len(digests) == 1:
            log.warning("%s was not embedded. %s", self._due[digests[0]].offer.listing, fault)
            return
        for key in digests:
            await self._embed([key])
