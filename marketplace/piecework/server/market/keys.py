"""Making, listing and revoking API keys. Only a key's digest is stored."""

import secrets
from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, Select, and_, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.keyring import (
    KEPT_PERIOD_COLUMNS,
    KEYS_WITH_PERIODS,
    digest,
    kept_period_in,
)
from piecework.server.market.mirror import Change
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.market import api_keys
from piecework_metering import budgets
from piecework_schemas import limits
from piecework_schemas.accounts import ALL_SCOPES, Budget, Key, KeyRequest, NewKey, Scope
from piecework_schemas.errors import Forbidden, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page


async def issue(
    connection: AsyncConnection,
    account_id: str,
    name: str,
    scopes: tuple[Scope, ...],
    now: datetime,
    budget: Budget | None = None,
) -> NewKey:
    key = NewKey(new_id("key", now), name, scopes, now, api_key=f"pw_{secrets.token_hex(32)}")
    await connection.execute(
        insert(api_keys).values(
            id=key.id,
            account_id=account_id,
            name=name,
            digest=digest(key.api_key),
            scopes=scopes,
            created_at=now,
            budget_amount=budget.amount if budget else None,
            budget_period=budget.period if budget else None,
        )
    )
    return key


async def create(change: Change, caller: Caller, request: KeyRequest, now: datetime) -> NewKey:
    """A key can give another no scope that it lacks itself. One with a budget never manages."""
    caller.require("manage")
    wanted = frozenset(request.scopes or caller.scopes)
    if beyond := wanted - caller.scopes:
        raise Forbidden(f"This key cannot give scopes that it lacks: {', '.join(sorted(beyond))}.")
    live = await change.connection.execute(select(func.count()).where(_live_keys_of(caller)))
    if live.scalar_one() >= limits.KEYS_PER_ACCOUNT:
        raise TooLarge(f"An account may have {limits.KEYS_PER_ACCOUNT:,} keys. Revoke some first.")
    budget = request.budget
    scopes = tuple(s for s in ALL_SCOPES if s in wanted and not (budget and s == "manage"))
    if not scopes:
        raise InvalidRequest('A key with a budget cannot have the "manage" scope. Name another.')
    key = await issue(change.connection, caller.account_id, request.name, scopes, now, budget)
    if not budget:
        return key
    cap = budgets.cap_at(now, caller.time_zone, budget, owner_id=caller.account_id, key_id=key.id)
    return replace(key, budget=budgets.standing(cap, budget.period))


async def page(
    connection: AsyncConnection, caller: Caller, window: Window, now: datetime
) -> Page[Key]:
    caller.require("read")
    query = _with_periods().where(_live_keys_of(caller))
    rows = await newest_first(connection, query, api_keys.c.id, window, lambda row: row)
    caps = {row.id: _cap(row, caller.time_zone, now) for row in rows.items if row.budget_period}
    used = await budgets.used(connection, caps.values())

    def view(row: Row[*tuple[Any, ...]]) -> Key:
        cap = caps.get(row.id)
        standing = budgets.standing(cap, row.budget_period, *used.get(cap.id, ())) if cap else None
        return Key(row.id, row.name, tuple(row.scopes), row.created_at, standing)

    return Page([view(row) for row in rows.items], rows.next)


def _cap(row: Row[*tuple[Any, ...]], time_zone: str, now: datetime) -> budgets.Cap:
    budget = Budget(Money(row.budget_amount), row.budget_period)
    return budgets.cap_at(
        now, time_zone, budget, owner_id=row.account_id, key_id=row.id, kept=kept_period_in(row)
    )


def _with_periods() -> Select[*tuple[Any, ...]]:
    return select(api_keys, *KEPT_PERIOD_COLUMNS).select_from(KEYS_WITH_PERIODS)


async def keep_periods(
    connection: AsyncConnection, caller: Caller, time_zone: str, now: datetime
) -> None:
    """The budgets' present days and months will end when they would have in `time_zone`."""
    renewing = api_keys.c.budget_period.in_(("day", "month"))
    rows = await connection.execute(_with_periods().where(_live_keys_of(caller), renewing))
    periods = {
        row.id: budgets.period_at(now, time_zone, row.budget_period, kept_period_in(row))
        for row in rows
    }
    await budgets.keep(connection, periods)


async def revoke(change: Change, caller: Caller, key_id: str, now: datetime) -> None:
    """Any key may revoke itself. Its tasks run on."""
    if key_id != caller.key_id:
        caller.require("manage")
    revoked = await change.connection.execute(
        update(api_keys)
        .where(api_keys.c.id == key_id, api_keys.c.account_id == caller.account_id)
        .values(revoked_at=func.coalesce(api_keys.c.revoked_at, now))
    )
    if not revoked.rowcount:
        raise NotFound(f"This account has no key {quoted(key_id)}.")
    await change.touch("key", key_id)


def _live_keys_of(caller: Caller) -> ColumnElement[bool]:
    return and_(api_keys.c.account_id == caller.account_id, api_keys.c.revoked_at.is_(None))
