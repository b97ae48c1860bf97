"""The transactional outbox of webhook notices, and the sender that retries with back-off.

Each endpoint has a batch of its own, so a slow endpoint delays only itself.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import bindparam, delete, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.clock import Clock
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.encryption import Cipher, DecryptionFailed
from piecework.server.db.tables.webhooks import deliveries
from piecework.server.jobs import BackgroundJobs, pause_after
from piecework.server.webhooks.endpoints import Subscribers
from piecework_adapters.net.outbound import Outbound, OutboundError
from piecework_adapters.net.signing import signed_headers
from piecework_schemas import limits, wire
from piecework_schemas.names import new_id
from piecework_schemas.webhooks import DeliveryStatus, Notice

#: SQL and its arguments, for a task's `extra_statements` or for `exec_driver_sql`.
Statement = tuple[str, tuple[object, ...]]

NOTICES_AT_ONCE = 16
DELIVERY_LIFETIME = timedelta(days=7)

_CLAIM_LIFETIME = timedelta(seconds=30)
_CLEARED_AT_ONCE = 10_000
_ADD = """
    INSERT INTO deliveries (webhook_id, id, event, body, status, tries, created_at, due_at)
    SELECT id, $2, $3, $4, 'pending', 0, $5, $5 FROM webhooks WHERE id = $1
    ON CONFLICT DO NOTHING
"""
# `heads` is a skip scan from one endpoint's first notice to the next one's, so a backlog costs
# nothing to pass. If more endpoints are due than a process has room for, it picks at random.
_CLAIM = """
    WITH RECURSIVE heads AS (
        (SELECT webhook_id, due_at FROM deliveries WHERE due_at IS NOT NULL
         ORDER BY webhook_id, due_at LIMIT 1)
        UNION ALL
        SELECT next.* FROM heads, LATERAL (
            SELECT webhook_id, due_at FROM deliveries
            WHERE due_at IS NOT NULL AND webhook_id > heads.webhook_id
            ORDER BY webhook_id, due_at LIMIT 1
        ) next
    ), chosen AS (
        SELECT id, url, secret FROM heads JOIN webhooks ON id = webhook_id
        WHERE due_at <= $1 AND id <> ALL($3::text[]) ORDER BY random() LIMIT $4
    ), claimed AS MATERIALIZED (
        SELECT due.*, url, secret FROM chosen, LATERAL (
            SELECT webhook_id, id FROM deliveries WHERE webhook_id = chosen.id AND due_at <= $1
            ORDER BY due_at LIMIT $5 FOR UPDATE SKIP LOCKED
        ) due
    )
    UPDATE deliveries d SET due_at = $2, tries = tries + 1 FROM claimed
    WHERE (d.webhook_id, d.id) = (claimed.webhook_id, claimed.id)
    RETURNING d.webhook_id, d.id, url, secret, body, tries, created_at
"""
_WITHDRAW = """
    UPDATE deliveries SET status = 'failed', error = $3, body = NULL, due_at = NULL
    WHERE due_at IS NOT NULL AND created_at >= $2
      AND event NOT IN ('task.refunded', 'undo.failed')
      AND substring(encode(substr(body, 1, 200), 'escape') FROM $4) = ANY($1::text[])
"""
#: The notices that can quote a payload begin their data with their task's id.
_TASK_ID = r'"data":\{"(?:task_)?id":"(\w+)"'
RETRY_PERIOD = timedelta(days=1)

#: With a full batch each, these take under half of the connections that agents need too.
_ENDPOINTS_AT_ONCE = 250
_POLL_SECONDS = 1
_CLEAR_SECONDS = 600
_JSON = {"Content-Type": "application/json"}


class _Claim(Struct, frozen=True):
    """A notice that this process has leased for sending."""

    webhook_id: str
    id: str
    #: These two are encrypted.
    url: bytes
    secret: bytes
    body: bytes
    tries: int
    created_at: datetime


class _SendResult(Struct, frozen=True):
    status: DeliveryStatus
    http_status: int | None
    error: str | None
    due_at: datetime | None = None


def additions(webhook_ids: list[str], notice: Notice) -> list[Statement]:
    body, now = wire.encode(notice), notice.timestamp
    return [(_ADD, (id, new_id("notice", now), notice.type, body, now)) for id in webhook_ids]


async def _claim_due(
    connection: AsyncConnection, now: datetime, busy: Collection[str], most_endpoints: int
) -> dict[str, list[_Claim]]:
    """Leases a few due notices for each endpoint that is not `busy`.

    They fall due again if no result is recorded.
    """
    claims: defaultdict[str, list[_Claim]] = defaultdict(list)
    # This is one index look-up. Asked whether any row is due, PostgreSQL may scan the table.
    first_due_at = await connection.scalar(select(func.min(deliveries.c.due_at)))
    if first_due_at and first_due_at <= now:
        arguments = (now, now + _CLAIM_LIFETIME, list(busy), most_endpoints, NOTICES_AT_ONCE)
        for row in await connection.exec_driver_sql(_CLAIM, arguments):
            claims[row.webhook_id].append(_Claim(**row._asdict()))
    return claims


async def _record(connection: AsyncConnection, tried: list[tuple[_Claim, _SendResult]]) -> None:
    claimed = update(deliveries).where(
        deliveries.c.webhook_id == bindparam("endpoint"),
        deliveries.c.id == bindparam("notice"),
        deliveries.c.tries == bindparam("claim"),
        deliveries.c.due_at.is_not(None),
    )
    rows = [
        {"endpoint": claim.webhook_id, "notice": claim.id, "claim": claim.tries}
        | {"body": claim.body if result.due_at else None}
        | asdict(result)
        for claim, result in tried
    ]
    await connection.execute(claimed, rows)


async def withdraw(connection: AsyncConnection, task_ids: list[str], since: datetime) -> None:
    """Cancels the pending notices about these erased tasks."""
    error = "Its task was erased before it was delivered."
    await connection.exec_driver_sql(_WITHDRAW, (task_ids, since, error, _TASK_ID))


async def _clear_old(connection: AsyncConnection, now: datetime) -> bool:
    """Clears some, and says whether there may be more."""
    key = (deliveries.c.webhook_id, deliveries.c.id)
    old = select(*key).where(deliveries.c.created_at < now - DELIVERY_LIFETIME)
    some = old.limit(_CLEARED_AT_ONCE).with_for_update(skip_locked=True)
    cleared = await connection.execute(delete(deliveries).where(tuple_(*key).in_(some)))
    return cleared.rowcount == _CLEARED_AT_ONCE


class WebhookSender:
    #: Makes it look for due notices now. Set by `start`.
    wake: Callable[[], None]
    _background: BackgroundJobs

    def __init__(
        self,
        subscribers: Subscribers,
        database: Database,
        cipher: Cipher,
        outbound: Outbound,
        clock: Clock,
        retry_seconds: float,
    ) -> None:
        self._subscribers = subscribers
        self._database = database
        self._cipher = cipher
        self._outbound = outbound
        self._clock = clock
        self._retry_seconds = retry_seconds
        #: The endpoints to which this process has a batch on its way.
        self._busy: set[str] = set()

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        self.wake = background.every(_POLL_SECONDS, self._dispatch, name="Sender._dispatch")
        self._clear_soon = background.every(_CLEAR_SECONDS, self.clear, name="Sender.clear")

    async def clear(self) -> None:
        async with self._database.connection() as connection:
            if await _clear_old(connection, self._clock.now()):
                self._clear_soon()

    async def _dispatch(self) -> None:
        if not self._subscribers or not (room := _ENDPOINTS_AT_ONCE - len(self._busy)):
            return
        async with self._database.connection() as connection:
            claimed = await _claim_due(connection, self._clock.now(), self._busy, room)
        for webhook_id, claims in claimed.items():
            self._busy.add(webhook_id)
            self._background.spawn(self._deliver(webhook_id, claims))

    async def _deliver(self, webhook_id: str, claims: list[_Claim]) -> None:
        try:
            with IgnoringOutage("Notices could not be recorded, and will be sent again"):
                tries = await asyncio.gather(*map(self._send, claims))
                async with self._database.connection() as connection:
                    await _record(connection, list(zip(claims, tries, strict=True)))
        finally:
            self._busy.discard(webhook_id)
            self.wake()

    async def _send(self, claim: _Claim) -> _SendResult:
        try:
            url = self._cipher.decrypt(claim.url, claim.webhook_id).decode()
            secret = self._cipher.decrypt(claim.secret, claim.webhook_id).decode()
            signature = signed_headers(secret, claim.id, claim.body, self._clock.now())
            answer = await self._outbound.request(
                "POST",
                url,
                headers=_JSON | signature,
                body=claim.body,
                timeout_seconds=limits.NOTICE_SECONDS,
                max_bytes=limits.NOTICE_ANSWER_BYTES,
            )
        except (OutboundError, DecryptionFailed) as fault:
            return self._failure(claim, None, str(fault))
        if 200 <= answer.status < 300:
            return _SendResult("delivered", answer.status, None)
        return self._failure(claim, answer.status, f"The endpoint answered HTTP {answer.status}.")

    def _failure(self, claim: _Claim, http_status: int | None, error: str) -> _SendResult:
        due_at = self._clock.now() + pause_after(claim.tries, self._retry_seconds)
        if due_at > claim.created_at + RETRY_PERIOD:
            return _SendResult("failed", http_status, error)
        return _SendResult("pending", http_status, error, due_at)
