"""Contests: a customer disputes what a task cost, and the operator decides."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, exists, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.refunds import Refunds, finished_task, step_ids
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import findings, opinions
from piecework.server.db.database import among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.billing import contests
from piecework.server.db.tables.market import accounts, versions
from piecework.server.db.tables.tasks import attempts, tasks
from piecework.server.tasks import packing
from piecework.server.tasks.queries import no_such_task
from piecework.server.tasks.state import TaskState
from piecework.server.webhooks.events import Webhooks
from piecework_metering.tables import charges
from piecework_routing.accuracy.evidence import Finding
from piecework_routing.reputation.opinions import COMPLAINTS_PER_DISPUTE
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.refunds import Contest, ContestStatus, Refund, RefundRequest, Rejection

CONTEST_PERIOD = timedelta(days=limits.CONTEST_DAYS)
_DECISION_IS_NEWS = timedelta(days=7)
_NEWS_ITEMS = 3

_SHOWN = select(contests, accounts.c.name).join_from(contests, accounts)


class Contests:
    def __init__(self, context: BillingContext, refunds: Refunds, cache: ReplicatedCache) -> None:
        self._context = context
        self._refunds = refunds
        self._cache = cache

    async def open(self, caller: Caller, task_id: str, reason: str) -> Contest:
        caller.require("buy")
        context, now = self._context, self._context.clock.now()
        async with context.database.transaction() as connection:
            task = await finished_task(connection, caller, task_id)
            if task.account_id != caller.account_id:
                raise no_such_task(task_id)
            if await _is_waived(connection, task_id):
                raise Conflict("You erased this task, and with that gave up disputing it.")
            if now - task.finished_at > CONTEST_PERIOD:
                raise Conflict(f"A task can be disputed for {limits.CONTEST_DAYS} days.")
            row = insert(contests).values(
                id=(id := new_id("contest", now)),
                task_id=task_id,
                account_id=caller.account_id,
                reason=reason,
                charged=_still_charged(packing.unpack(task.state)),
                status="open",
                opened_at=now,
            )
            if not (await connection.execute(row.on_conflict_do_nothing())).rowcount:
                raise Conflict("This task has been disputed already.")
            contest = _view(await _find(connection, caller, id))
            # One mail stands for the whole queue, so that disputes cannot flood the operator.
            others = exists().where(contests.c.status == "open", contests.c.id != id)
            is_first = not await connection.scalar(select(others))
            await context.webhooks.emit(
                connection, OPERATOR.account_id, "contest.opened", contest, may_mail=is_first
            )
        context.webhooks.sender.wake()
        return contest

    async def decide(
        self,
        caller: Caller,
        id: str,
        verdict: RefundRequest | Rejection,
        idempotency_key: str | None = None,
    ) -> Contest:
        """A refund upholds the contest, and a rejection ends it without one."""
        caller.require_operator("manage")
        context = self._context
        async with self._cache.change() as change:
            connection = change.connection
            found = await _find(connection, caller, id)
            task = await finished_task(connection, caller, found.task_id)
            if (await _find(connection, caller, id)).status != "open":
                raise Conflict("This dispute has been decided already.")
            values: dict[str, object] = {"status": "rejected", "refunded": 0}
            if isinstance(verdict, RefundRequest):
                state = packing.unpack(task.state)
                left = state.spent - state.refunded
                # What was refunded while the contest was open counts towards it.
                if left:
                    refund = await self._refunds.refund_in(
                        connection, caller, found.task_id, verdict, idempotency_key
                    )
                    left -= refund.amount
                values = {"status": "upheld", "refunded": int(found.charged - left)}
                steps = step_ids(state, verdict.step)
                await _complain_of(change, steps, context.clock.now())
                await _find_wrong(connection, found.task_id, steps, context.clock.now())
            values |= {"decision": verdict.reason, "decided_at": context.clock.now()}
            await connection.execute(update(contests).where(contests.c.id == id).values(values))
            contest = _view(await _find(connection, caller, id))
            await context.webhooks.emit(connection, found.account_id, "contest.decided", contest)
        context.webhooks.sender.wake()
        return contest

    async def can_open(self, task_id: str, finished_at: datetime) -> bool:
        """Whether the task is recent enough, and its customer has not waived the right."""
        if self._context.clock.now() - finished_at > CONTEST_PERIOD:
            return False
        async with self._context.database.connection() as connection:
            return not await _is_waived(connection, task_id)

    async def page(
        self,
        caller: Caller,
        window: PageRequest,
        *,
        status: ContestStatus | None = None,
        task_id: str | None = None,
    ) -> Page[Contest]:
        caller.require("read")
        query = _SHOWN.where(_visible(caller))
        if status:
            query = query.where(contests.c.status == status)
        if task_id:
            query = query.where(contests.c.task_id == task_id)
        async with self._context.database.connection() as connection:
            return await newest_first(connection, query, contests.c.id, window, _view)

    async def lately_decided(self, caller: Caller) -> list[Contest]:
        """The caller's own, newest first."""
        caller.require("read")
        row, since = contests.c, self._context.clock.now() - _DECISION_IS_NEWS
        query = _SHOWN.where(row.account_id == caller.account_id, row.decided_at > since)
        async with self._context.database.connection() as connection:
            rows = await connection.execute(
                query.order_by(row.decided_at.desc()).limit(_NEWS_ITEMS)
            )
        return [_view(each) for each in rows]


async def uphold_refunded(
    connection: AsyncConnection, webhooks: Webhooks, made: list[Refund]
) -> None:
    """Ends the open contests of tasks that these refunds have left nothing to contest in."""
    by_task = {refund.task_id: refund for refund in made}
    found = _SHOWN.where(among(contests.c.task_id, by_task), contests.c.status == "open")
    for row in (await connection.execute(found)).all():
        refund, this = by_task[row.task_id], update(contests).where(contests.c.id == row.id)
        verdict = {"decision": refund.reason, "decided_at": refund.refunded_at}
        await connection.execute(this.values(**verdict, status="upheld", refunded=row.charged))
        contest = _view(await _find(connection, OPERATOR, row.id))
        await webhooks.emit(connection, row.account_id, "contest.decided", contest)


async def _complain_of(change: Change, steps: list[str], now: datetime) -> None:
    """An upheld contest moves its customer's tasks away from the listings of the refunded steps."""
    paid = select(*charges.c["payer_id", "listing_id", "capability_id"]).distinct()
    for row in await change.connection.execute(paid.where(charges.c.id.in_(steps))):
        await opinions.complain(change, opinions.Subject(*row), COMPLAINTS_PER_DISPUTE, now)


async def _find_wrong(
    connection: AsyncConnection, task_id: str, steps: list[str], now: datetime
) -> None:
    """An upheld contest is evidence against each listing that it refunds, once for each."""
    attempt = attempts.c
    about = versions.c.listing_id, *attempt["capability_id", "seller_id", "version_id"]
    query = select(attempt.id, charges.c.payer_id, *about).where(
        attempt.task_id == task_id,
        attempt.step_id.in_(steps),
        attempt.charged > 0,
        charges.c.id == attempt.step_id,
        charges.c.payer_id != attempt.seller_id,
        versions.c.id == attempt.version_id,
    )
    found = {(row.listing_id, row.capability_id): row for row in await connection.execute(query)}
    for row in found.values():
        finding = Finding(
            **{column.name: row._mapping[column] for column in about},
            at=now.timestamp(),
            source="dispute",
            right=False,
            customer_id=row.payer_id,
        )
        await findings.add(connection, finding, [(task_id, row.id)])


async def _is_waived(connection: AsyncConnection, task_id: str) -> bool:
    return bool(await connection.scalar(select(tasks.c.contest_waived).filter_by(id=task_id)))


async def contestable_until(
    connection: AsyncConnection, which: ColumnElement[bool], now: datetime
) -> datetime | None:
    """The last moment at which one of these tasks can be contested, if any still can."""
    query = select(tasks.c.state, tasks.c.finished_at).where(
        which,
        tasks.c.finished_at >= now - CONTEST_PERIOD,
        tasks.c.order.is_not(None),
        ~exists().where(contests.c.task_id == tasks.c.id),
    )
    states = [(packing.unpack(state), end) for state, end in await connection.execute(query)]
    ends = [end + CONTEST_PERIOD for state, end in states if state.spent > state.refunded]
    return max(ends, default=None)


def _still_charged(state: TaskState) -> int:
    if not (charged := state.spent - state.refunded):
        raise Conflict("This task has cost nothing, so there is nothing to dispute.")
    return charged


def _visible(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.operator else contests.c.account_id == caller.account_id


async def _find(connection: AsyncConnection, caller: Caller, id: str) -> Row[*tuple[Any, ...]]:
    found = await connection.execute(_SHOWN.where(contests.c.id == id, _visible(caller)))
    if not (row := found.first()):
        raise NotFound(f"There is no contest {quoted(id)}.")
    return row


def _view(row: Row[*tuple[Any, ...]]) -> Contest:
    return Contest(
        id=row.id,
        task_id=row.task_id,
        account=row.name,
        reason=row.reason,
        charged=Money(row.charged),
        status=row.status,
        opened_at=row.opened_at,
        decision=row.decision,
        refunded=None if row.refunded is None else Money(row.refunded),
        decided_at=row.decided_at,
    )
