"""Refunds of everything that a listing has charged since a given time.

The request only records what is to be done. Any process then refunds a batch at a time, each in one
transaction with the position that it has reached, so a crash loses nothing and repeats nothing.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from sqlalchemy import ColumnElement, Row, bindparam, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import digest
from piecework.server.accounts.callers import Caller
from piecework.server.billing import contests
from piecework.server.billing.context import BillingContext
from piecework.server.billing.subscriptions.operations import read_subscription
from piecework.server.catalog.catalog import Catalog
from piecework.server.db import audit_log
from piecework.server.db.database import among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.quarantines import bulk_refunds
from piecework.server.db.tables.tasks import tasks
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import pace
from piecework.server.tasks import packing
from piecework_metering import ledger, refunds
from piecework_metering.refunds import Sales
from piecework_metering.subscriptions import lifecycle, periods
from piecework_schemas import wire
from piecework_schemas.errors import IdempotencyConflict, InvalidRequest, NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.refunds import BulkRefund, BulkRefundRequest, Refund, RefundTotals

#: A batch holds its customers' wallets only for its last statement.
CHARGES_PER_BATCH = 200
#: The request itself does this many, so that a small refund is done when it is answered.
_BATCHES_IN_REQUEST = 5
_POLL_SECONDS = 5
_NEXT_PASS_AFTER = timedelta(seconds=30)
_Row = Row[*tuple[Any, ...]]


class BulkRefunds:
    _run_soon: Callable[[], None]

    def __init__(self, context: BillingContext, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog

    def start(self, background: BackgroundJobs) -> None:
        self._run_soon = background.every(_POLL_SECONDS, self.run_due, name="BulkRefunds.run_due")

    async def refund(
        self, caller: Caller, name: str, asked: BulkRefundRequest, idempotency_key: str | None
    ) -> BulkRefund:
        caller.require_operator("read" if asked.dry_run else "manage")
        listing, now = self._catalog.named(name).listing, self._context.clock.now()
        sales = Sales(listing.seller_id, listing.id, asked.since, min(asked.until or now, now))
        if sales.since > sales.until:
            raise InvalidRequest("since: give a time that has passed, and is not after until.")
        async with self._context.database.snapshot() as connection:
            planned = await _totals(connection, sales)
        if asked.dry_run:
            return _preview(name, sales, asked.reason, planned)
        id = await self._record(caller, name, sales, asked, planned, idempotency_key)
        for _ in range(_BATCHES_IN_REQUEST):
            if not await self._advance(bulk_refunds.c.id == id, waits=True):
                break
        self._run_soon()
        return await self.one(caller, id)

    async def one(self, caller: Caller, id: str) -> BulkRefund:
        caller.require("read", "manage")
        query = select(bulk_refunds).where(bulk_refunds.c.id == id, _visible(caller))
        async with self._context.database.connection() as connection:
            if not (row := (await connection.execute(query)).first()):
                raise NotFound(f"There is no bulk refund {quoted(id)}.")
        return self._view(row)

    async def page(
        self, caller: Caller, window: PageRequest, agent: str | None = None
    ) -> Page[BulkRefund]:
        """A seller sees those of their own listings, and the operator everyone's."""
        caller.require("read")
        query = select(bulk_refunds).where(_visible(caller))
        if agent:
            version = self._catalog.find(agent)
            query = query.where(bulk_refunds.c.listing_id == (version and version.listing.id))
        async with self._context.database.connection() as connection:
            return await newest_first(connection, query, bulk_refunds.c.id, window, self._view)

    async def run_due(self) -> None:
        """Rests as long as each batch took, which leaves the database to paid calls meanwhile."""
        loop = asyncio.get_running_loop()
        while True:
            began = loop.time()
            if not await self._advance(true()):
                return
            await asyncio.sleep(loop.time() - began)

    async def _record(
        self,
        caller: Caller,
        name: str,
        sales: Sales,
        asked: BulkRefundRequest,
        planned: RefundTotals,
        idempotency_key: str | None,
    ) -> str:
        now = self._context.clock.now()
        id, fingerprint = new_id("bulkrefund", now), sha256(wire.encode([name, asked])).hexdigest()
        key = digest(idempotency_key).hex() if idempotency_key else id
        row = insert(bulk_refunds).values(
            **sales._asdict(),
            id=id,
            reason=asked.reason,
            request_key=key,
            request_digest=fingerprint,
            planned=wire.encode(planned),
            reached_at=sales.since,
            reached_id="",
            created_at=now,
            due_at=now,
        )
        async with self._context.database.transaction() as connection:
            if (await connection.execute(row.on_conflict_do_nothing())).rowcount:
                await audit_log.record(
                    connection, caller.key_id, now, "refund_since", name, asked.reason
                )
            found = await connection.execute(select(bulk_refunds).filter_by(request_key=key))
        if (stored := found.one()).request_digest != fingerprint:
            raise IdempotencyConflict("This Idempotency-Key was used for a different refund.")
        return str(stored.id)

    async def _advance(self, which: ColumnElement[bool], *, waits: bool = False) -> bool:
        """Does one batch of a refund that is due, and says whether there was any.

        Unless it `waits`, it skips a refund of which another batch is under way.
        """
        context, row = self._context, bulk_refunds.c
        due = select(bulk_refunds).where(which, row.due_at <= (now := context.clock.now()))
        claim = due.order_by(row.due_at).limit(1).with_for_update(skip_locked=not waits)
        async with context.database.transaction() as connection:
            if not (job := (await connection.execute(claim)).first()):
                return False
            progress = (
                await self._refund_period(connection, job, now) if not job.reached_id else None
            ) or await self._refund_charges(connection, job, now)
            await connection.execute(update(bulk_refunds).filter_by(id=job.id).values(progress))
        context.webhooks.sender.wake()
        return True

    async def _refund_period(
        self, connection: AsyncConnection, job: _Row, now: datetime
    ) -> dict[str, object] | None:
        """Refunds one month of a subscription, if any is left, and ends the subscription."""
        if not (owed := await periods.owed_for(connection, _sales(job), limit=1)):
            return None
        (period,) = owed
        amount, has_ended = await lifecycle.revoke(connection, period, job.id, job.reason, now)
        if has_ended:
            payer_id, id = period.payer_id, period.subscription_id
            shown = await read_subscription(connection, self._catalog, payer_id, id)
            await self._context.webhooks.emit(connection, payer_id, "subscription.ended", shown)
        return {"refunded": job.refunded + amount, "due_at": now}

    async def _refund_charges(
        self, connection: AsyncConnection, job: _Row, now: datetime
    ) -> dict[str, object]:
        """A running task belongs to its process, so its charges are left for another pass."""
        after = job.reached_at, job.reached_id
        batch = await refunds.refundable(connection, _sales(job), after, CHARGES_PER_BATCH)
        if not batch:
            due_at = now + _NEXT_PASS_AFTER if job.needs_another_pass else None
            start = {"reached_at": job.since, "reached_id": "", "needs_another_pass": False}
            return {**start, "due_at": due_at}
        states = await _lock_finished(connection, {charge.hold_id for charge in batch})
        ready = [charge.id for charge in batch if charge.hold_id in states]
        made, entries = await refunds.refund_in_full(connection, ready, job.id, job.reason, now)
        await self._show_on_tasks(connection, made, states)
        await ledger.post(connection, entries, now)
        return {
            "refunded": job.refunded + sum(refund.amount for refund in made),
            "reached_at": batch[-1].charged_at,
            "reached_id": batch[-1].id,
            "needs_another_pass": job.needs_another_pass or len(ready) < len(batch),
            "due_at": now,
        }

    async def _show_on_tasks(
        self, connection: AsyncConnection, made: list[Refund], stored: dict[str, _Row]
    ) -> None:
        """Puts each refund on its receipt, tells its customer, and ends a contest that it meets."""
        changed, settled = [], []
        for refund in made:
            await pace()
            task = stored[refund.task_id]
            state = packing.unpack(task.state)
            state.refunded += refund.amount
            changed.append({"task": task.id, "new": packing.pack(state)})
            settled += [refund] if state.refunded == state.spent else []
            await self._context.webhooks.emit(connection, task.account_id, "task.refunded", refund)
        if changed:
            this = update(tasks).where(tasks.c.id == bindparam("task"))
            await connection.execute(this.values(state=bindparam("new")), changed)
            await contests.uphold_refunded(connection, self._context.webhooks, settled)

    def _view(self, row: _Row) -> BulkRefund:
        version = self._catalog.of_listing(row.listing_id)
        return BulkRefund(
            id=row.id,
            agent=version.listing.name if version else row.listing_id,
            status="running" if row.due_at else "done",
            since=row.since,
            until=row.until,
            reason=row.reason,
            planned=wire.load(row.planned, RefundTotals),
            refunded=Money(row.refunded),
        )


def _preview(name: str, sales: Sales, reason: str, planned: RefundTotals) -> BulkRefund:
    return BulkRefund(
        id=None,
        agent=name,
        status="dry_run",
        since=sales.since,
        until=sales.until,
        reason=reason,
        planned=planned,
        refunded=Money(),
    )


async def _totals(connection: AsyncConnection, sales: Sales) -> RefundTotals:
    by_payer = await refunds.refundable_by_payer(connection, sales)
    months = await periods.owed_for(connection, sales)
    return RefundTotals(
        amount=Money(int(sum(row.amount for row in (*by_payer, *months)))),
        charges=sum(row.charges for row in by_payer),
        subscription_months=len(months),
        customers=len({row.payer_id for row in (*by_payer, *months)}),
    )


async def _lock_finished(connection: AsyncConnection, ids: set[str]) -> dict[str, _Row]:
    """Every refund holds its task's row, so no two of one charge overlap."""
    query = select(*tasks.c["id", "account_id", "state"]).order_by(tasks.c.id).with_for_update()
    finished = query.where(among(tasks.c.id, ids), tasks.c.finished_at.is_not(None))
    return {row.id: row for row in await connection.execute(finished)}


def _sales(job: _Row) -> Sales:
    return Sales(job.seller_id, job.listing_id, job.since, job.until)


def _visible(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.operator else bulk_refunds.c.seller_id == caller.account_id
