"""Subscriptions as their owners see them."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.subscriptions import plans as offered
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.pagination import PageRequest, newest_first
from piecework_metering.subscriptions.periods import AnyRow
from piecework_metering.subscriptions.tables import period_refunds, periods, plans, subscriptions
from piecework_metering.tables import waivers
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.subscriptions import Period, Subscription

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


def no_such_subscription(id: str) -> NotFound:
    return NotFound(f"This account has no subscription {quoted(id)}.")


async def read_subscription(
    connection: AsyncConnection, catalog: Catalog, owner_id: str, id: str
) -> Subscription:
    mine = _SHOWN.where(subscriptions.c.id == id, subscriptions.c.owner_id == owner_id)
    if not (rows := list(await connection.execute(mine))):
        raise no_such_subscription(id)
    return (await _views(connection, catalog, rows))[0]


async def list_subscriptions(
    connection: AsyncConnection, catalog: Catalog, owner_id: str, window: PageRequest
) -> Page[Subscription]:
    mine = _SHOWN.where(subscriptions.c.owner_id == owner_id)
    rows = await newest_first(connection, mine, subscriptions.c.id, window, lambda row: row)
    return Page(await _views(connection, catalog, rows.items), rows.next)


async def _views(
    connection: AsyncConnection, catalog: Catalog, rows: list[AnyRow]
) -> list[Subscription]:
    ids = {id for row in rows for id in (row.plan_id, row.paid_plan_id)}
    found = await connection.execute(select(plans).where(plans.c.id.in_(ids)))
    by_id = {plan.id: plan for plan in found}
    return [_view(row, by_id[row.paid_plan_id], by_id[row.plan_id], catalog) for row in rows]


def _view(row: AnyRow, plan: AnyRow, next_plan: AnyRow, catalog: Catalog) -> Subscription:
    will_renew = not (row.status == "ended" or row.is_cancelled or next_plan.retired_at)
    return Subscription(
        id=row.id,
        status=row.status,
        plan=offered.view(plan, catalog),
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
