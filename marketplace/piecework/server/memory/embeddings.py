"""Embeds notes in a background job, if an embedding model is set and PostgreSQL has pgvector."""

import asyncio
import logging
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.clock import Clock
from piecework.server.db import pgvector
from piecework.server.db.database import Database
from piecework.server.db.tables.tasks import notes
from piecework.server.jobs import BackgroundJobs
from piecework.server.llm import Models
from piecework_adapters.llm.interfaces import BadAnswer, Embedder, ModelError, ModelUnavailable
from piecework_schemas import wire

log = logging.getLogger(__name__)

_POLL_SECONDS = 5
_BATCH_NOTES = 32
#: The agent is billed while it waits, so recall falls back to full-text search after this long.
_QUERY_SECONDS = 2
#: How long other processes leave a claimed note alone, and a note that the model refused.
_CLAIM = timedelta(minutes=1)
_AFTER_REFUSAL = timedelta(hours=1)


class Vector(NamedTuple):
    #: Only vectors of one space can be compared.
    space: str
    values: list[float]


class NoteEmbedder:
    def __init__(self, database: Database, models: Models, clock: Clock) -> None:
        self._database = database
        self._models = models
        self._clock = clock
        self._has_pgvector = False
        self._is_model_down = False
        self.embed_soon: Callable[[], None] = lambda: None

    async def start(self, background: BackgroundJobs) -> None:
        if not self._models.embedder:
            return
        async with self._database.connection() as connection:
            self._has_pgvector = await pgvector.turn_on(connection)
        if not self._has_pgvector:
            log.warning(
                "Notes are recalled by their words until this database has pgvector. "
                "Install it, and have a superuser run: CREATE EXTENSION vector"
            )
        self.embed_soon = background.every(
            _POLL_SECONDS, self._embed_waiting, name="Vectors._embed_waiting"
        )
        self.embed_soon()

    async def of_query(self, query: str) -> Vector | None:
        """Return None if recall has to fall back to full-text search."""
        if not (self._has_pgvector and (embedder := self._models.embedder)):
            return None
        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                return (await _embed(embedder, [query]))[0]
        except (ModelError, TimeoutError):
            return None

    async def renew(
        self, connection: AsyncConnection, among: ColumnElement[bool], space: str
    ) -> None:
        """Queue those of these notes that another model embedded, to be embedded again.

        Doing this on recall skips notes that nobody asks for. It also stops two processes with
        different models from redoing each other's work for ever.
        """
        stale = select(notes.c.id).where(among, notes.c.space != space, notes.c.embed_at.is_(None))
        due = update(notes).where(notes.c.id.in_(stale.with_for_update(skip_locked=True)))
        if (await connection.execute(due.values(embed_at=self._clock.now()))).rowcount:
            self.embed_soon()

    async def _find_pgvector(self) -> bool:
        async with self._database.connection() as connection:
            self._has_pgvector = await pgvector.is_usable(connection)
        return self._has_pgvector

    async def _embed_waiting(self) -> None:
        embedder = self._models.embedder
        if not (embedder and await self._find_pgvector() and (claimed := await self._claim())):
            return
        try:
            await self._embed_notes(embedder, claimed)
        except ModelUnavailable as outage:
            if not self._is_model_down:
                log.warning("New notes are recalled by their words for now. %s", outage)
            self._is_model_down = True
            await self._postpone(claimed, timedelta())
        else:
            self._is_model_down = False
            self.embed_soon()

    async def _claim(self) -> dict[str, str]:
        now = self._clock.now()
        due = select(notes.c.id).where(notes.c.embed_at <= now).order_by(notes.c.embed_at.desc())
        batch = due.limit(_BATCH_NOTES).with_for_update(skip_locked=True).cte()
        claim = update(notes).where(notes.c.id == batch.c.id).values(embed_at=now + _CLAIM)
        async with self._database.connection() as connection:
            rows = await connection.execute(claim.returning(notes.c.id, notes.c.content))
        return {row.id: wire.load(row.content, str) for row in rows}

    async def _embed_notes(self, embedder: Embedder, texts: dict[str, str]) -> None:
        try:
            vectors = await _embed(embedder, list(texts.values()))
        except BadAnswer as refusal:
            await self._isolate(embedder, texts, refusal)
            return
        async with self._database.connection() as connection:
            for id, (space, values) in zip(texts, vectors, strict=True):
                note = update(notes).where(notes.c.id == id)
                await connection.execute(note.values(embedding=values, space=space, embed_at=None))

    async def _isolate(self, embedder: Embedder, texts: dict[str, str], refusal: BadAnswer) -> None:
        """One note that the model refuses must not hold up the others."""
        if len(texts) == 1:
            log.warning("%s is recalled by its words for now. %s", *texts, refusal)
            await self._postpone(texts, _AFTER_REFUSAL)
            return
        for id, content in texts.items():
            await self._embed_notes(embedder, {id: content})

    async def _postpone(self, texts: dict[str, str], pause: timedelta) -> None:
        waiting = update(notes).where(notes.c.id.in_(texts), notes.c.embed_at.is_not(None))
        async with self._database.connection() as connection:
            await connection.execute(waiting.values(embed_at=self._clock.now() + pause))


async def _embed(embedder: Embedder, texts: list[str]) -> list[Vector]:
    return [Vector(f"{embedder.name}/{len(each)}", each) for each in await embedder.embed(texts)]
