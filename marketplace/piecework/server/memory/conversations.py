"""Conversations: each is pinned to the listings that it has reached, and stores their state."""

from typing import Any
from weakref import WeakKeyDictionary

from msgspec import UNSET, json
from sqlalchemy import select, text

from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.scope import CatalogScope
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.group_read import GroupRead
from piecework.server.db.tables.tasks import conversations
from piecework.server.jobs import BackgroundJobs
from piecework.server.tasks.live import LiveTask
from piecework_routing.offers import Offer
from piecework_schemas import limits, wire
from piecework_schemas.names import new_id

# A state derived from row $9 is not stored if that row has been erased since it was read. Every
# part of the statement sees the table as it was before, so `stale` leaves room for the new row.
_KEEP = """
    WITH kept AS (
        INSERT INTO conversations AS old
            (id, customer_id, name, listing_id, capabilities, state, used_at, end_customer_id)
        VALUES ($1, $2, $3, $4, ARRAY[$5::text], (
            SELECT $6::bytea WHERE $9::text IS NULL
                OR EXISTS (SELECT FROM conversations WHERE id = $9 FOR UPDATE)
        ), $7, $10)
        ON CONFLICT (customer_id, name, listing_id, end_customer_id) DO UPDATE
        SET capabilities = array_append(array_remove(old.capabilities, $5), $5),
            state = coalesce(excluded.state, old.state), used_at = $7
        RETURNING xmax = 0 AS is_new
    ), replaced AS (
        UPDATE conversations SET capabilities = array_remove(capabilities, $5)
        WHERE customer_id = $2 AND name = $3 AND listing_id <> $4 AND $5 = ANY(capabilities)
            AND end_customer_id = $10
    ), stale AS (
        SELECT id FROM conversations
        WHERE (SELECT is_new FROM kept) AND customer_id = $2
        AND (name, end_customer_id) <> ($3, $10) AND used_at <= (
            SELECT used_at FROM conversations WHERE customer_id = $2
            ORDER BY used_at DESC OFFSET $8::int - 1 LIMIT 1
        )
        FOR UPDATE SKIP LOCKED
    )
    DELETE FROM conversations WHERE id = ANY(ARRAY(SELECT id FROM stale))
"""
# Every turn makes these two reads. The limits keep each a look-up, which a join might not be.
# A state is asked for by its key, as a JSON array.
_STATES = text("""
    SELECT asked.key, found.id, found.state FROM unnest(CAST(:ids AS text[])) AS asked (key),
    LATERAL (
        SELECT id, state FROM conversations
        WHERE customer_id = asked.key::json ->> 0 AND name = asked.key::json ->> 1
          AND listing_id = asked.key::json ->> 2 AND end_customer_id = asked.key::json ->> 3
        LIMIT 1
    ) AS found
""")
_UNFINISHED = text("""
    SELECT asked.id, earlier.id FROM unnest(CAST(:ids AS text[])) AS asked (id),
    LATERAL (SELECT account_id, conversation, turn FROM tasks WHERE id = asked.id LIMIT 1) AS own,
    LATERAL (
        SELECT id FROM tasks
        WHERE account_id = own.account_id AND conversation = own.conversation
          AND turn < own.turn AND finished_at IS NULL
        ORDER BY turn DESC LIMIT 1
    ) AS earlier
""")


class Conversations:
    def __init__(self, database: Database, catalog: Catalog, clock: Clock) -> None:
        self._database = database
        self._catalog = catalog
        self._clock = clock
        self._states = GroupRead(database, _STATES)
        self._unfinished = GroupRead(database, _UNFINISHED)
        #: For each running task, by listing id, the row whose state its agent was last sent.
        self._rows_read: WeakKeyDictionary[LiveTask, dict[str, str | None]] = WeakKeyDictionary()

    def start(self, background: BackgroundJobs) -> None:
        background.spawn(self._states.run())
        background.spawn(self._unfinished.run())

    async def unfinished_before(self, task_id: str) -> str | None:
        """The latest of the earlier turns that has not finished."""
        row = await self._unfinished.row_of(task_id)
        return str(row[1]) if row else None

    async def partners(self, customer_id: str, name: str) -> dict[str, str]:
        """By capability, the listing (ACCOUNT/NAME) that the conversation has reached before."""
        query = (
            select(conversations.c.listing_id, conversations.c.capabilities)
            .where(conversations.c.customer_id == customer_id, conversations.c.name == name)
            .order_by(conversations.c.used_at)
        )
        async with self._database.connection() as connection:
            rows = await connection.execute(query)
        scope = CatalogScope(self._catalog, customer_id, ())
        return {
            capability: version.listing.name
            for row in rows
            if (version := self._catalog.of_listing(row.listing_id))
            if not version.listing.is_deleted
            for capability in row.capabilities
            if capability in version.offers and not scope.is_outsider(version, capability)
        }

    async def state(self, task: LiveTask, name: str, offer: Offer) -> Any:
        key = (task.order.account_id, name, offer.listing_id, _end_customer_id(task))
        _, row_id, stored = await self._states.row_of(wire.encode(key).decode()) or (None,) * 3
        self._rows_read.setdefault(task, {})[offer.listing_id] = row_id
        return json.decode(stored) if stored else None

    def keep(self, task: LiveTask, name: str, offer: Offer, state: Any) -> None:
        """Store the state in the commit that charges for the result. UNSET leaves it unchanged."""
        now = self._clock.now()
        arguments = (
            new_id("conversation", now),
            task.order.account_id,
            name,
            offer.listing_id,
            offer.capability.id,
            None if state is UNSET else wire.encode(state),
            now,
            limits.CONVERSATIONS_PER_CUSTOMER,
            self._rows_read.get(task, {}).get(offer.listing_id),
            _end_customer_id(task),
        )
        task.changes().extra_statements.append((_KEEP, arguments))


def _end_customer_id(task: LiveTask) -> str:
    """An agent hires from one account for all its customers, who must not share a state."""
    order = task.order
    end_customer_id = order.parent.end_customer_id if order.parent else ""
    return "" if end_customer_id == order.account_id else end_customer_id
