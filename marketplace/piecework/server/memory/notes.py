"""Notes: long-term memory of decisions and final results, recalled by similarity.

A listing has few enough notes on one customer to rank them all exactly, without an index.
"""

from hashlib import blake2b
from itertools import chain, zip_longest
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, exists, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.note_terms import terms_of
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.tasks import notes
from piecework.server.jobs import BackgroundJobs
from piecework.server.llm import Models
from piecework.server.memory import customer_data
from piecework.server.memory.embeddings import NoteEmbedder, Vector
from piecework.server.tasks.grants import Grant
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.views import excerpt, excerpts, is_final
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.memory import Note, NoteKind
from piecework_schemas.names import new_id

# A term counts for more the fewer notes hold it. `strip` unpacks each note's terms only once, and
# the way through `text` quotes a term, so that none is read as an operator.
_BY_WORDS = text("""
    WITH asked AS MATERIALIZED (
        SELECT lexeme, array_to_tsvector(ARRAY[lexeme])::text::tsquery AS term
        FROM unnest(
            to_tsvector('english', :words) || array_to_tsvector(string_to_array(:grams, ' '))
        )
    ), kept AS MATERIALIZED (
        SELECT id, strip(terms) AS terms FROM notes
        WHERE customer_id = :customer_id AND keeper = :keeper AND app_id = :app_id
          AND (space IS NULL OR space IS DISTINCT FROM :space)
    ), hits AS (
        SELECT id, count(*) OVER (PARTITION BY lexeme) AS holders
        FROM kept JOIN asked ON terms @@ term
    )
    SELECT id FROM hits GROUP BY id ORDER BY sum(1000000 / holders) DESC, id DESC LIMIT :count
""")
_BY_MEANING = text("""
    SELECT id FROM notes
    WHERE customer_id = :customer_id AND keeper = :keeper AND app_id = :app_id AND space = :space
    ORDER BY embedding::vector <#> (SELECT CAST(:values AS real[])::vector), id DESC LIMIT :count
""")
_PLANNER = "planner"

# New notes replace their duplicates, and then the oldest notes. Locked rows are left for the next
# time, so that the commit never waits here.
_KEEP = """
    WITH earlier AS (
        SELECT id, digest = ANY($10::text[]) AS is_repeated FROM notes
        WHERE customer_id = $1 AND keeper = $2 AND app_id = $13 AND id <> ALL($7::text[])
    ), displaced AS (
        SELECT id FROM earlier WHERE is_repeated
        UNION ALL
        (SELECT id FROM earlier WHERE NOT is_repeated ORDER BY id DESC OFFSET $6)
    ), removed AS (
        DELETE FROM notes WHERE id = ANY(ARRAY(
            SELECT id FROM notes WHERE id = ANY(ARRAY(SELECT id FROM displaced))
            FOR UPDATE SKIP LOCKED
        ))
    )
    INSERT INTO notes (customer_id, keeper, app_id, task_id, conversation, created_at, embed_at,
                       id, kind, content, digest, terms)
    SELECT $1, $2, $13, $3, $4, $5, $5, id, kind, content, digest,
           strip(to_tsvector('english', words)) || array_to_tsvector(string_to_array(grams, ' '))
    FROM unnest($7, $8::text[], $9::bytea[], $10, $11::text[], $12::text[])
         AS new (id, kind, content, digest, words, grams)
    ON CONFLICT DO NOTHING
"""


class NoteScope(NamedTuple):
    """The notes that one listing, or the planner, has on one customer. A recall sees one scope."""

    customer_id: str
    keeper: str
    #: A connected app may read none of the account's other work, so its notes are kept apart.
    app_id: str

    def holds(self) -> ColumnElement[bool]:
        return and_(*(notes.c[name] == value for name, value in self._asdict().items()))


class Notes:
    def __init__(self, database: Database, models: Models, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._embedder = NoteEmbedder(database, models, clock)

    async def start(self, background: BackgroundJobs) -> None:
        await self._embedder.start(background)

    def keep_step(
        self, task: LiveTask, step: StepState, offer: Offer, output: Fields, notes: tuple[str, ...]
    ) -> None:
        """Add the listing's notes to the commit that charges for the result."""
        kinds: dict[str, NoteKind] = dict.fromkeys(notes, "decision")
        plans = (each.plan for each in task.state.steps)
        if is_final(step.plan.name, output, plans, task.order.wanted):
            kinds[_summary(output)] = "result"
        if kinds:
            self._keep(task, offer.listing_id, kinds)

    def keep_task(self, task: LiveTask) -> None:
        """Add a note for the planner to the task's last commit."""
        if task.state.status == "completed" and (goal := task.order.request.goal):
            steps = (step for step in task.state.steps if step.shown.status == "completed")
            way = ", ".join(step.plan.capability for step in steps if step.item is None)
            text = f"{excerpt(goal, limits.NOTE_CHARS // 2)} => {way}"
            self._keep(task, _PLANNER, {text[: limits.NOTE_CHARS]: "goal"})

    async def recall(self, grant: Grant, query: str, count: int) -> list[Note]:
        return await self._most_similar(
            NoteScope(grant.customer_id, grant.listing_id, grant.app_id), query, count
        )

    async def like_goals(
        self, customer_id: str, goal: str, count: int, app_id: str = ""
    ) -> list[str]:
        """This customer's similar earlier goals, with the steps that met them."""
        scope = NoteScope(customer_id, _PLANNER, app_id)
        return [note.text for note in await self._most_similar(scope, goal, count)]

    def _keep(self, task: LiveTask, keeper: str, kinds: dict[str, NoteKind]) -> None:
        now, order = self._clock.now(), task.order
        room = limits.NOTES_PER_CUSTOMER_AND_LISTING - len(kinds)
        shared = (order.account_id, keeper, task.id, order.request.conversation, now, room)
        rows = [(new_id("note", now), kind, *_stored(text)) for text, kind in kinds.items()]
        changes = task.changes()
        changes.extra_statements.append((_KEEP, (*shared, *zip(*rows, strict=True), order.app_id)))
        changes.on_commit.append(self._embedder.embed_soon)

    async def _most_similar(self, scope: NoteScope, query: str, count: int) -> list[Note]:
        """Rank embedded notes by vector and the others by words, and interleave the two lists."""
        async with self._database.connection() as connection:
            if not await connection.scalar(select(exists().where(scope.holds()))):
                return []
        vector = await self._embedder.of_query(query)
        async with self._database.connection() as connection:
            space = vector.space if vector else None
            ids = await _rank_by_words(connection, scope, query, count, outside=space)
            if vector:
                ids = _interleaved(ids, await _rank_by_meaning(connection, scope, vector, count))
                await self._embedder.renew(connection, scope.holds(), vector.space)
            return await customer_data.notes_with(connection, ids[:count])


def _summary(output: Fields) -> str:
    labels_chars = sum(len(f"{name}: \n") for name in output)
    texts = excerpts(output, max(limits.NOTE_CHARS - labels_chars, limits.NOTE_CHARS // 2))
    return "\n".join(f"{name}: {text}" for name, text in texts.items())[: limits.NOTE_CHARS]


def _stored(text: str) -> tuple[bytes, str, str, str]:
    content = wire.encode(text)
    return content, blake2b(content, digest_size=12).hexdigest(), *terms_of(text, limits.NOTE_CHARS)


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    """A note that was embedded between the two searches is in both lists, and is kept once."""
    return [id for id in dict.fromkeys(chain(*zip_longest(first, second))) if id]


async def _rank_by_words(
    connection: AsyncConnection, scope: NoteScope, query: str, count: int, *, outside: str | None
) -> list[str]:
    """Full-text ranking. It leaves out notes that are embedded in the space `outside`."""
    asked = terms_of(query, limits.SEARCH_CHARS)._asdict() | {"space": outside, "count": count}
    return list(await connection.scalars(_BY_WORDS, scope._asdict() | asked))


async def _rank_by_meaning(
    connection: AsyncConnection, scope: NoteScope, vector: Vector, count: int
) -> list[str]:
    asked = vector._asdict() | {"count": count}
    return list(await connection.scalars(_BY_MEANING, scope._asdict() | asked))
