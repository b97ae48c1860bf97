"""API keys: making, listing and revoking them. Only a key's digest is stored."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, Select, Table, and_, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import (
    KEPT_PERIOD_COLUMNS,
    KEYS_WITH_PERIODS,
    OPERATOR,
    digest,
    kept_period_in,
)
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.webhooks import webhooks
from piecework_metering import budgets
from piecework_schemas import limits
from piecework_schemas.accounts import ALL_SCOPES, Budget, Key, KeyRequest, NewKey, Scope
from piecework_schemas.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    TooLarge,
    Unauthenticated,
    quoted,
)
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ApiKeys:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    #: Raises if an account, by id, may not store one more row.
    require_storage: Callable[[str], Awaitable[None]]

    async def create(self, caller: Caller, request: KeyRequest) -> NewKey:
        """A key can give another no scope that it lacks itself. One with a budget never manages."""
        await self.require_storage(caller.account_id)
        caller.require("manage")
        wanted = frozenset(request.scopes or caller.scopes)
        if beyond := ", ".join(sorted(wanted - caller.scopes)):
            raise Forbidden(f"This key cannot give scopes that it lacks: {beyond}.")
        budget, owner_id, now = request.budget, caller.account_id, self.clock.now()
        scopes = tuple(s for s in ALL_SCOPES if s in wanted and not (budget and s == "manage"))
        if not scopes:
            raise InvalidRequest(
                'A key with a budget cannot have the "manage" scope. Name another.'
            )
        async with self.cache.change() as change:
            live = await change.connection.execute(
                select(func.count()).where(_live_keys_of(caller))
            )
            if live.scalar_one() >= limits.KEYS_PER_ACCOUNT:
                raise TooLarge(
                    f"An account may have {limits.KEYS_PER_ACCOUNT:,} keys. Revoke some first."
                )
            maker = await maker_for(change, caller)
            key = await issue(change.connection, owner_id, request.name, scopes, now, budget, maker)
        if not budget:
            return key
        cap = budgets.cap_at(now, caller.time_zone, budget, owner_id=owner_id, key_id=key.id)
        return replace(key, budget=budgets.standing(cap, budget.period))

    async def page(self, caller: Caller, window: PageRequest) -> Page[Key]:
        caller.require("read")
        query, now = _with_periods().where(_live_keys_of(caller)), self.clock.now()
        async with self.database.connection() as connection:
            rows = await newest_first(connection, query, api_keys.c.id, window, lambda row: row)
            caps = {
                row.id: _cap(row, caller.time_zone, now) for row in rows.items if row.budget_period
            }
            used = await budgets.used(connection, caps.values())

        def view(row: Row[*tuple[Any, ...]]) -> Key:
            cap = caps.get(row.id)
            standing = (
                budgets.standing(cap, row.budget_period, *used.get(cap.id, ())) if cap else None
            )
            return Key(row.id, row.name, tuple(row.scopes), row.created_at, standing)

        return Page([view(row) for row in rows.items], rows.next)

    async def revoke(self, caller: Caller, key_id: str) -> int:
        """Revokes a key, and returns how many others went with it. Its tasks run on.

        Any key may revoke itself. The keys and webhooks that it made go too, since a thief may have
        made them and may even have revoked the key first. They stay where the caller is the key or
        one that it made: that is a rotation, in which new keys take over from the old one.
        """
        if key_id != caller.key_id:
            caller.require("manage")
        own = (api_keys.c.id == key_id) & (api_keys.c.account_id == caller.account_id)
        async with self.cache.change() as change:
            now = self.clock.now()
            if not (family := await _with_descendants(change.connection, own)):
                raise NotFound(f"This account has no key {quoted(key_id)}.")
            await _revoke_all(change, [key_id], now)
            return 0 if caller.source_key_id in family else await revoke_families(change, own, now)


async def issue(
    connection: AsyncConnection,
    account_id: str,
    name: str,
    scopes: tuple[Scope, ...],
    now: datetime,
    budget: Budget | None = None,
    made_by: str | None = None,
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
            made_by=made_by,
        )
    )
    return key


def _cap(row: Row[*tuple[Any, ...]], time_zone: str, now: datetime) -> budgets.BudgetCap:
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
    await budgets.keep_periods(connection, periods)


async def maker_for(change: Change, caller: Caller) -> str | None:
    """The key with which the caller's new key or webhook will end."""
    maker = caller.source_key_id
    # A process may accept a key for a moment after its revocation, which this one would escape.
    if await change.connection.scalar(select(api_keys.c.revoked_at).filter_by(id=maker)):
        raise Unauthenticated("This API key has been revoked.")
    return maker


async def revoke_made_by_replaced(change: Change, operator_key_id: str, now: datetime) -> int:
    """Ends the keys and webhooks that an earlier operator key made for the operator's account.

    Returns how many keys it revoked.
    """

    def stale(table: Table) -> ColumnElement[bool]:
        return and_(
            table.c.account_id == OPERATOR.account_id,
            table.c.made_by.startswith(OPERATOR.key_id, autoescape=True),
            table.c.made_by != operator_key_id,
        )

    await _delete_webhooks(change, stale(webhooks))
    return await revoke_families(change, stale(api_keys), now)


async def revoke_families(change: Change, which: ColumnElement[bool], now: datetime) -> int:
    """Ends these keys and the keys and webhooks that they made, and counts the keys."""
    family = await _with_descendants(change.connection, which)
    await _delete_webhooks(change, among(webhooks.c.made_by, family))
    return await _revoke_all(change, family, now)


async def _delete_webhooks(change: Change, which: ColumnElement[bool]) -> None:
    """Their undelivered notices are never sent, and are cleared with the old ones."""
    owners = set(await change.connection.scalars(select(webhooks.c.account_id).where(which)))
    if count := await recovery_log.delete_for_good(
        change.connection, delete(webhooks).where(which)
    ):
        log.warning("%d webhooks are deleted, as the key that made them has ended", count)
        await change.touch("webhook", *owners)


async def _with_descendants(connection: AsyncConnection, which: ColumnElement[bool]) -> list[str]:
    """These keys, and those of the same account that they made, directly or not."""
    columns = api_keys.c["id", "account_id"]
    family = select(*columns).where(which).cte(recursive=True)
    made = select(*columns).where(
        api_keys.c.account_id == family.c.account_id, api_keys.c.made_by == family.c.id
    )
    return list(await connection.scalars(select(family.union(made).c.id)))


async def _revoke_all(change: Change, ids: list[str], now: datetime) -> int:
    live = update(api_keys).where(among(api_keys.c.id, ids), api_keys.c.revoked_at.is_(None))
    revoked = list(
        await change.connection.scalars(live.values(revoked_at=now).returning(api_keys.c.id))
    )
    await change.touch("key", *revoked)
    await recovery_log.note(change.connection, "key_revoked", revoked)
    return len(revoked)


def _live_keys_of(caller: Caller) -> ColumnElement[bool]:
    return and_(api_keys.c.account_id == caller.account_id, api_keys.c.revoked_at.is_(None))
