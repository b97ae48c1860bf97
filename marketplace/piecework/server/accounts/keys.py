"""API keys: making, listing, editing and revoking them. Only a key's digest is stored."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, Select, Table, and_, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import (
    KEPT_PERIOD_COLUMNS,
    KEYS_WITH_PERIODS,
    OPERATOR,
    app_in,
    digest,
    is_live_key,
    kept_period_in,
    new_secret,
)
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.last_uses import LastUses
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.signin import members
from piecework.server.db.tables.webhooks import webhooks
from piecework.server.jobs import BackgroundJobs
from piecework_metering import budgets
from piecework_metering.tables import kept_periods
from piecework_schemas import limits, wire
from piecework_schemas.accounts import (
    ALL_SCOPES,
    Budget,
    ConnectedApp,
    Key,
    KeyChange,
    KeyRequest,
    NewKey,
    Scope,
)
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

_SUFFIX_CHARS = 4
_EXPIRY_SECONDS = 10
#: Any earlier moment can be shown in every time zone.
_LATEST_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class ApiKeys:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    last_uses: LastUses
    #: Raises if an account, by id, may not store one more row.
    require_storage: Callable[[str], Awaitable[None]]

    def start(self, background: BackgroundJobs) -> None:
        background.every(_EXPIRY_SECONDS, self.revoke_expired, name="ApiKeys.revoke_expired")
        self.last_uses.start(background)

    async def create(self, caller: Caller, request: KeyRequest) -> NewKey:
        async with self.creating(caller, request) as (_, key):
            return key

    @asynccontextmanager
    async def creating(
        self, caller: Caller, request: KeyRequest, app: ConnectedApp | None = None
    ) -> AsyncIterator[tuple[AsyncConnection, NewKey]]:
        """Makes a key. What the block writes is committed with it."""
        await self.require_storage(caller.account_id)
        caller.require_personal()
        request, now = replace(request, scopes=_scopes_given(caller, request)), self.clock.now()
        async with self.cache.change() as change:
            connection = change.connection
            live = await connection.execute(select(func.count()).where(_live_keys_of(caller)))
            if live.scalar_one() >= limits.KEYS_PER_ACCOUNT:
                raise TooLarge(
                    f"An account may have {limits.KEYS_PER_ACCOUNT:,} keys. Revoke some first."
                )
            expires_at = await _expiry_given(connection, caller, request.expires_at, now)
            request = replace(request, expires_at=expires_at)
            maker = await maker_for(change, caller)
            key = await issue(
                connection, caller.account_id, request, now, maker, app, caller.member_id
            )
            yield (
                connection,
                replace(key, budget=(await self._one(connection, caller, key.id)).budget),
            )

    async def page(self, caller: Caller, window: PageRequest) -> Page[Key]:
        caller.require("read")
        await self.last_uses.save()
        query = _with_periods().where(_visible_to(caller), is_live_key(self.clock.now()))
        async with self.database.connection() as connection:
            rows = await newest_first(connection, query, api_keys.c.id, window, lambda row: row)
            return Page(await self._views(connection, caller, rows.items), rows.next)

    async def get(self, caller: Caller, key_id: str) -> Key:
        caller.require("read")
        await self.last_uses.save()
        async with self.database.connection() as connection:
            return await self._one(connection, caller, key_id)

    async def edit(self, caller: Caller, key_id: str, asked: KeyChange) -> Key:
        caller.require_personal()
        async with self.cache.change() as change:
            connection, now = change.connection, self.clock.now()
            key = await self._one(connection, caller, key_id)
            values: dict[str, object] = {"name": asked.name or key.name}
            if asked.expires_at is not UNSET:
                values["expires_at"] = await _expiry_given(
                    connection, caller, asked.expires_at, now
                )
            if asked.budget is not UNSET:
                values |= _budget_values(caller, key, asked.budget)
            await connection.execute(update(api_keys).filter_by(id=key_id).values(values))
            if asked.budget is not UNSET:
                await self._apply_budget(connection, caller, key, asked.budget)
            await change.touch("key", key_id)
            return await self._one(connection, caller, key_id)

    async def revoke(self, caller: Caller, key_id: str) -> int:
        """Revokes a key, and returns how many others went with it. Its tasks run on.

        Any key may revoke itself. The keys and webhooks that it made go too, since a thief may have
        made them and may even have revoked the key first. They stay where the caller is the key or
        one that it made: that is a rotation, in which new keys take over from the old one.
        """
        if key_id != caller.key_id:
            caller.require_personal()
        own = (api_keys.c.id == key_id) & _visible_to(caller)
        async with self.cache.change() as change:
            now = self.clock.now()
            if not (family := await _with_descendants(change.connection, own)):
                raise NotFound(f"This account has no key {quoted(key_id)}.")
            await revoke_all(change, [key_id], now)
            return 0 if caller.source_key_id in family else await revoke_families(change, own, now)

    async def _apply_budget(
        self, connection: AsyncConnection, caller: Caller, before: Key, budget: Budget | None
    ) -> None:
        if not (budget and before.budget and budget.period == before.budget.period):
            await connection.execute(delete(kept_periods).filter_by(key_id=before.id))
        if budget:
            row = (
                await connection.execute(_with_periods().where(api_keys.c.id == before.id))
            ).one()
            await budgets.lower(connection, _cap(row, caller.time_zone, self.clock.now()))

    async def _one(self, connection: AsyncConnection, caller: Caller, key_id: str) -> Key:
        query = _with_periods().where(_visible_to(caller), is_live_key(self.clock.now()))
        if not (rows := (await connection.execute(query.where(api_keys.c.id == key_id))).all()):
            raise NotFound(f"This account has no key {quoted(key_id)}.")
        return (await self._views(connection, caller, rows))[0]

    async def _views(
        self, connection: AsyncConnection, caller: Caller, rows: Sequence[Row[*tuple[Any, ...]]]
    ) -> list[Key]:
        now = self.clock.now()
        caps = {row.id: _cap(row, caller.time_zone, now) for row in rows if row.budget_period}
        used = await budgets.used(connection, caps.values())

        def view(row: Row[*tuple[Any, ...]]) -> Key:
            cap = caps.get(row.id)
            standing = (
                budgets.standing(cap, row.budget_period, *used.get(cap.id, ())) if cap else None
            )
            return Key(
                *(row.id, row.name, tuple(row.scopes), row.created_at, standing),
                *(row.suffix, row.expires_at, row.last_used_at, app_in(row), row.member),
            )

        return [view(row) for row in rows]

    async def revoke_expired(self) -> None:
        """Requests are refused from the moment of expiry. This also disconnects the agents."""
        key, now = api_keys.c, self.clock.now()
        due = select(key.id).where(key.expires_at <= now, key.revoked_at.is_(None))
        async with self.database.connection() as connection:
            is_any_due = await connection.scalar(select(due.exists()))
        if is_any_due:
            async with self.cache.change() as change:
                await revoke_all(change, list(await change.connection.scalars(due)), now)


async def issue(
    connection: AsyncConnection,
    account_id: str,
    request: KeyRequest,
    now: datetime,
    made_by: str | None = None,
    app: ConnectedApp | None = None,
    member_id: str | None = None,
) -> NewKey:
    """Without `member_id`, the key belongs to the member who opened the account."""
    secret, budget = new_secret(), request.budget
    key = NewKey(
        *(new_id("key", now), request.name, request.scopes or ALL_SCOPES, now),
        suffix=None if app else secret[-_SUFFIX_CHARS:],
        expires_at=request.expires_at,
        api_key=secret,
    )
    await connection.execute(
        insert(api_keys).values(
            id=key.id,
            account_id=account_id,
            member_id=member_id or account_id,
            name=key.name,
            digest=digest(secret),
            suffix=key.suffix,
            scopes=key.scopes,
            created_at=now,
            expires_at=key.expires_at,
            budget_amount=budget.amount if budget else None,
            budget_period=budget.period if budget else None,
            made_by=made_by,
            app=wire.encode(app) if app else None,
        )
    )
    return key


def _scopes_given(caller: Caller, request: KeyRequest) -> tuple[Scope, ...]:
    """A key can give another no scope that it lacks itself."""
    wanted = frozenset(request.scopes or caller.scopes)
    if beyond := ", ".join(sorted(wanted - caller.scopes)):
        if caller.is_in_person:
            raise Forbidden(f"Your role, {caller.role}, cannot let a key do this: {beyond}.")
        raise Forbidden(f"This key cannot give scopes that it lacks: {beyond}.")
    return _scopes_under(request.budget, wanted)


def _scopes_under(budget: Budget | None, wanted: Collection[Scope]) -> tuple[Scope, ...]:
    """A key with a budget never manages, since it could then lift its budget."""
    scopes = tuple(s for s in ALL_SCOPES if s in wanted and not (budget and s == "manage"))
    if not scopes:
        raise InvalidRequest('A key with a budget cannot have the "manage" scope. Name another.')
    return scopes


def _budget_values(caller: Caller, key: Key, budget: Budget | None) -> dict[str, object]:
    if key.app and not budget:
        raise InvalidRequest("budget: a connected app must have one. To end it, revoke it.")
    if budget and key.id == caller.source_key_id:
        raise InvalidRequest(
            'budget: this is the key in use, and it would lose the "manage" scope. Use another.'
        )
    return {
        "scopes": _scopes_under(budget, key.scopes),
        "budget_amount": budget.amount if budget else None,
        "budget_period": budget.period if budget else None,
    }


async def _expiry_given(
    connection: AsyncConnection, caller: Caller, asked: datetime | None, now: datetime
) -> datetime | None:
    """A key that expires can make no key, itself included, last any longer."""
    if asked and not now < asked < _LATEST_EXPIRY:
        raise InvalidRequest(
            f"expires_at: must be in the future, and before the year {_LATEST_EXPIRY.year}."
        )
    own = select(api_keys.c.expires_at).filter_by(id=caller.source_key_id)
    latest: datetime | None = await connection.scalar(own)
    if asked and latest and asked > latest:
        raise Forbidden(f"This key expires at {latest:%FT%TZ}, and cannot give a later expiry.")
    return asked or latest


def _cap(row: Row[*tuple[Any, ...]], time_zone: str, now: datetime) -> budgets.BudgetCap:
    budget = Budget(Money(row.budget_amount), row.budget_period)
    return budgets.cap_at(
        now, time_zone, budget, owner_id=row.account_id, key_id=row.id, kept=kept_period_in(row)
    )


def _with_periods() -> Select[*tuple[Any, ...]]:
    query = select(api_keys, *KEPT_PERIOD_COLUMNS, members.c.name.label("member"))
    return query.select_from(KEYS_WITH_PERIODS.join(members, members.c.id == api_keys.c.member_id))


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
    await require_current(change, caller)
    return caller.source_key_id


async def require_current(change: Change, caller: Caller) -> None:
    """A process may accept rights for a moment after they end. What they made would escape that."""
    revoked_at = select(api_keys.c.revoked_at).filter_by(id=caller.source_key_id)
    if await change.connection.scalar(revoked_at):
        raise Unauthenticated("This API key has been revoked.")
    role = select(members.c.role).filter_by(id=caller.member_id, removed_at=None)
    if await change.connection.scalar(role) != caller.role:
        raise Forbidden("Your role in this account has just changed. Try again.")


async def narrow(change: Change, member_id: str, allowed: frozenset[Scope], now: datetime) -> None:
    """Takes other scopes from a member's keys for good.

    A key is revoked if it is left with none, or if it serves agents and may no longer, since only
    a revocation disconnects those.
    """
    own, ended = select(api_keys).filter_by(member_id=member_id, revoked_at=None), []
    for key in await change.connection.execute(own):
        kept = [scope for scope in key.scopes if scope in allowed]
        if not kept or (key.serves_agents and "sell" not in kept):
            ended.append(key.id)
        elif kept != key.scopes:
            narrowed = update(api_keys).filter_by(id=key.id).values(scopes=kept)
            await change.connection.execute(narrowed)
    await revoke_all(change, ended, now)


async def revoke_those_of(change: Change, member_id: str, now: datetime) -> None:
    """Ends a member's keys and apps, and their webhooks, which would go on telling them things."""
    await _delete_webhooks(change, webhooks.c.member_id == member_id)
    own = select(api_keys.c.id).filter_by(member_id=member_id)
    await revoke_all(change, list(await change.connection.scalars(own)), now)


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
    return await revoke_all(change, family, now)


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


async def revoke_all(change: Change, ids: list[str], now: datetime) -> int:
    live = update(api_keys).where(among(api_keys.c.id, ids), api_keys.c.revoked_at.is_(None))
    revoked = list(
        await change.connection.scalars(live.values(revoked_at=now).returning(api_keys.c.id))
    )
    await change.touch("key", *revoked)
    await recovery_log.note(change.connection, "key_revoked", revoked)
    return len(revoked)


def _visible_to(caller: Caller) -> ColumnElement[bool]:
    """An owner has all of the account's keys to see and to change, and others only their own."""
    if caller.role == "owner":
        return api_keys.c.account_id == caller.account_id
    return (api_keys.c.account_id == caller.account_id) & (api_keys.c.member_id == caller.member_id)


def _live_keys_of(caller: Caller) -> ColumnElement[bool]:
    return and_(api_keys.c.account_id == caller.account_id, api_keys.c.revoked_at.is_(None))
