"""A customer's subscriptions: subscribing, changing plan, cancelling and reading."""

from collections.abc import Iterable

from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.subscriptions import plans
from piecework.server.billing.subscriptions.plans import terms_of
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts
from piecework_metering import ledger
from piecework_metering.subscriptions import lifecycle
from piecework_metering.subscriptions.periods import AnyRow
from piecework_metering.subscriptions.tables import period_refunds, periods, subscriptions
from piecework_metering.subscriptions.tables import plans as plan_rows
from piecework_metering.tables import waivers
from piecework_metering.waivers import available_to
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.subscriptions import Period, Plan, PlanChange, Subscription

_REFUNDED = select(func.coalesce(func.sum(period_refunds.c.amount), 0)).where(
    period_refunds.c.period_id == periods.c.id
)
_SHOWN = (
    select(
        subscriptions,
        periods.c.starts_at,
        periods.c.price,
        periods.c.plan_id.label("paid_plan_id"),
        waivers.c.used,
        _REFUNDED.scalar_subquery().label("refunded"),
    )
    .join_from(subscriptions, periods, periods.c.id == subscriptions.c.period_id)
    .join(waivers, waivers.c.id == periods.c.id)
)


class Subscriptions:
    def __init__(self, context: BillingContext, catalog: Catalog, cache: ReplicatedCache) -> None:
        self._context = context
        self._catalog = catalog
        self._cache = cache

    async def subscribe(self, caller: Caller, plan_id: str) -> tuple[Subscription, bool]:
        """Returns the subscription, and whether it is new. An existing one is not charged again."""
        context = self._context
        _require_spender(caller)
        await self._mark_as_subscriber(caller)
        async with context.database.transaction() as connection:
            plan, version = await plans.for_sale_to(connection, self._catalog, caller, plan_id)
            await ledger.lock_wallet(connection, caller.account_id)
            if live := await _live_on(connection, caller, plan.listing_id):
                return await self._resume(connection, caller, live.id, plan_id), False
            id = await lifecycle.begin(
                connection,
                caller.account_id,
                plan,
                terms_of(version, context.shared.current),
                time_zone=caller.time_zone,
                now=context.clock.now(),
            )
            return await self._view(connection, caller, id), True

    async def covers_any(self, caller: Caller, listings: Iterable[str]) -> bool:
        """Whether the caller has included calls left with any of these listings."""
        if not caller.subscriber:
            return False
        async with self._context.database.connection() as connection:
            left = await available_to(connection, caller.account_id, self._context.clock.now())
        versions = map(self._catalog.find, listings)
        return any(version and version.listing.id in left for version in versions)

    async def offer(self, caller: Caller, plan_id: str) -> tuple[Plan, Subscription | None]:
        """A plan that the caller may buy, and the subscription that they have on its listing."""
        caller.require("read")
        catalog = self._catalog
        async with self._context.database.connection() as connection:
            plan, _ = await plans.for_sale_to(connection, catalog, caller, plan_id)
            live = await _live_on(connection, caller, plan.listing_id)
            present = await self._view(connection, caller, live.id) if live else None
        return plans.view(plan, catalog), present

    async def change(self, caller: Caller, id: str, asked: PlanChange) -> Subscription:
        context = self._context
        _require_spender(caller)
        await self._cache.refresh()
        async with context.database.transaction() as connection:
            subscription = await _unended(connection, caller, id)
            plan, version = await plans.for_sale_to(connection, self._catalog, caller, asked.plan)
            if plan.listing_id != subscription.listing_id:
                raise Conflict("That plan is on another listing. Subscribe to it instead.")
            before = await self._view(connection, caller, id)
            if asked.now and (before.plan.id != plan.id or before.status == "past_due"):
                terms, now = terms_of(version, context.shared.current), context.clock.now()
                await lifecycle.switch(connection, subscription, plan, terms, now)
            else:
                await lifecycle.amend(connection, subscription, plan_id=plan.id, is_cancelled=False)
            return await self._view(connection, caller, id)

    async def cancel(self, caller: Caller, id: str) -> Subscription:
        """Stops renewals. The month that has been paid for continues."""
        _require_spender(caller)
        async with self._context.database.transaction() as connection:
            if subscription := await lifecycle.locked(connection, caller.account_id, id):
                await lifecycle.amend(connection, subscription, is_cancelled=True)
            return await self._view(connection, caller, id)

    async def get(self, caller: Caller, id: str) -> Subscription:
        caller.require("read")
        async with self._context.database.connection() as connection:
            return await self._view(connection, caller, id)

    async def page(self, caller: Caller, window: PageRequest) -> Page[Subscription]:
        caller.require("read")
        mine = _SHOWN.where(subscriptions.c.owner_id == caller.account_id)
        async with self._context.database.connection() as connection:
            rows = await newest_first(connection, mine, subscriptions.c.id, window, lambda row: row)
            return Page(await _views(connection, self._catalog, rows.items), rows.next)

    async def _mark_as_subscriber(self, caller: Caller) -> None:
        """Done first, so that every process looks for the account's waivers before it has one."""
        if caller.subscriber:
            await self._cache.refresh()
            return
        async with self._cache.change() as change:
            mine = update(accounts).where(accounts.c.id == caller.account_id)
            await change.connection.execute(mine.values(subscriber=True))
            await change.touch("account", caller.account_id)

    async def _resume(
        self, connection: AsyncConnection, caller: Caller, id: str, plan_id: str
    ) -> Subscription:
        present = await self._view(connection, caller, id)
        if present.plan.id != plan_id:
            raise Conflict(
                f"This account has another plan on {present.plan.agent}. "
                f"Change the plan of {id} instead."
            )
        subscription = await _unended(connection, caller, id)
        await lifecycle.amend(connection, subscription, plan_id=plan_id, is_cancelled=False)
        return await self._view(connection, caller, id)

    async def _view(self, connection: AsyncConnection, caller: Caller, id: str) -> Subscription:
        return await read_subscription(connection, self._catalog, caller.account_id, id)


async def read_subscription(
    connection: AsyncConnection, catalog: Catalog, owner_id: str, id: str
) -> Subscription:
    mine = _SHOWN.where(subscriptions.c.id == id, subscriptions.c.owner_id == owner_id)
    if not (rows := list(await connection.execute(mine))):
        raise _no_such_subscription(id)
    return (await _views(connection, catalog, rows))[0]


def _require_spender(caller: Caller) -> None:
    caller.require("buy")
    caller.require_no_budget()


async def _live_on(connection: AsyncConnection, caller: Caller, listing_id: str) -> AnyRow | None:
    row = subscriptions.c
    live = row.owner_id == caller.account_id, row.listing_id == listing_id, row.status != "ended"
    return (await connection.execute(select(subscriptions).where(*live))).first()


async def _unended(connection: AsyncConnection, caller: Caller, id: str) -> AnyRow:
    if not (subscription := await lifecycle.locked(connection, caller.account_id, id)):
        raise _no_such_subscription(id)
    if subscription.status == "ended":
        raise Conflict("This subscription has ended. Subscribe again.")
    return subscription


def _no_such_subscription(id: str) -> NotFound:
    return NotFound(f"This account has no subscription {quoted(id)}.")


async def _views(
    connection: AsyncConnection, catalog: Catalog, rows: list[AnyRow]
) -> list[Subscription]:
    ids = {id for row in rows for id in (row.plan_id, row.paid_plan_id)}
    found = await connection.execute(select(plan_rows).where(plan_rows.c.id.in_(ids)))
    by_id = {plan.id: plan for plan in found}
    return [_view(row, by_id[row.paid_plan_id], by_id[row.plan_id], catalog) for row in rows]


def _view(row: AnyRow, plan: AnyRow, next_plan: AnyRow, catalog: Catalog) -> Subscription:
    will_renew = not (row.status == "ended" or row.is_cancelled or next_plan.retired_at)
    return Subscription(
        id=row.id,
        status=row.status,
        plan=plans.view(plan, catalog),
        next_plan=next_plan.id if will_renew and next_plan.id != plan.id else None,
        period=Period(
            id=row.period_id,
            starts_at=row.starts_at,
            ends_at=row.paid_until,
            price=Money(row.price),
            refunded=Money(int(row.refunded)),
            included_calls=plan.included_calls,
            used_calls=row.used,
        ),
        renews_at=row.paid_until if will_renew else None,
        reason=row.reason,
        created_at=row.created_at,
    )
