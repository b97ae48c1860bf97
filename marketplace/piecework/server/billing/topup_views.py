"""Top-ups as their owners and the operator see them."""

from typing import Any

from sqlalchemy import Row, Select, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market import accounts
from piecework.server.market.callers import Caller
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.market import accounts as account_rows
from piecework_metering.topups import records, refunding
from piecework_metering.topups.tables import card_refunds, topups
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.topups import CardRefund, TopUp


async def get(connection: AsyncConnection, caller: Caller, topup_id: str) -> TopUp:
    """One's own top-up. The operator may see any."""
    caller.require("read")
    wanted = _topups().where(topups.c.id == topup_id)
    row = (await connection.execute(wanted)).first()
    if not row or not (caller.operator or row.owner_id == caller.account_id):
        raise no_such_topup(topup_id)
    return _view(row)


async def read(connection: AsyncConnection, topup_id: str) -> TopUp:
    return _view((await connection.execute(_topups().where(topups.c.id == topup_id))).one())


async def page(
    connection: AsyncConnection, caller: Caller, account: str | None, window: Window
) -> Page[TopUp]:
    owner = await accounts.readable(connection, caller, account)
    owned = _topups().where(topups.c.owner_id == owner.id)
    return await newest_first(connection, owned, topups.c.id, window, _view)


async def refunds(
    connection: AsyncConnection, caller: Caller, topup_id: str, window: Window
) -> Page[CardRefund]:
    topup = await get(connection, caller, topup_id)
    found = select(card_refunds).where(card_refunds.c.topup_id == topup.id)
    return await newest_first(connection, found, card_refunds.c.id, window, refunding.view)


def no_such_topup(topup_id: str) -> NotFound:
    return NotFound(f"There is no top-up {quoted(topup_id)}.")


def _topups() -> Select[*tuple[Any, ...]]:
    named = records.with_totals().add_columns(account_rows.c.name)
    return named.join_from(topups, account_rows, account_rows.c.id == topups.c.owner_id)


def _view(row: Row[*tuple[Any, ...]]) -> TopUp:
    return TopUp(
        id=row.id,
        account=row.name,
        status=row.status,
        amount=Money(row.amount),
        currency=row.currency,
        url=row.url,
        refunded=Money(row.refunded),
        disputed=Money(row.disputed),
        created_at=row.created_at,
        paid_at=row.paid_at,
    )
