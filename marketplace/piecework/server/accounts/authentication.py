"""Authentication by API key or access token. A caller is cached in memory after its first use."""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Executable, Row, Select, exists, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller, member_behind, web_key_id
from piecework.server.accounts.task_defaults import stored_defaults
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.market import accounts, api_keys
from piecework.server.db.tables.oauth import access_tokens
from piecework.server.db.tables.operations import operator_keys, unconfirmed_accounts
from piecework.server.db.tables.signin import members
from piecework_metering.budgets import BudgetWindow
from piecework_metering.tables import kept_periods
from piecework_schemas import wire
from piecework_schemas.accounts import ALL_SCOPES, Budget, ConnectedApp
from piecework_schemas.errors import Forbidden, Unauthenticated
from piecework_schemas.members import ROLE_SCOPES
from piecework_schemas.money import Money

#: The operator's first key comes from a variable, so that changing the variable revokes it.
OPERATOR = Caller(
    account_id="account_operator",
    account_name="operator",
    key_id="key_operator",
    member_id="account_operator",
    member_name="operator",
    scopes=frozenset(ALL_SCOPES),
    operator=True,
)

LIVE_MEMBERS = accounts.join(
    members, (members.c.account_id == accounts.c.id) & members.c.removed_at.is_(None)
)
CALLER_COLUMNS = (
    members.c.id.label("member_id"),
    members.c.name.label("member_name"),
    members.c.role,
    accounts.c.id.label("account_id"),
    *accounts.c["name", "operator", "suspension", "time_zone", "subscriber", "task_defaults"],
    exists().where(unconfirmed_accounts.c.account_id == accounts.c.id).label("is_unconfirmed"),
)
KEYS_WITH_PERIODS = api_keys.outerjoin(kept_periods, kept_periods.c.key_id == api_keys.c.id)
KEPT_PERIOD_COLUMNS = (kept_periods.c.label, kept_periods.c.ends_at)
_CACHED_KEYS = 100_000


def new_secret() -> str:
    return f"pw_{secrets.token_hex(32)}"


def digest(api_key: str) -> bytes:
    """Keys are 256 random bits, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(api_key.encode(errors="replace")).digest()


def is_live_key(now: datetime) -> ColumnElement[bool]:
    key = api_keys.c
    return key.revoked_at.is_(None) & or_(key.expires_at.is_(None), key.expires_at > now)


def member_caller(row: Row[*tuple[Any, ...]], source_key_id: str | None = None) -> Caller:
    """A member in the web app, with their role's scopes. `row` has the `CALLER_COLUMNS`."""
    is_by_operator_key = (source_key_id or "").startswith(OPERATOR.key_id)
    return Caller(
        account_id=row.account_id,
        account_name=row.name,
        key_id=web_key_id(row.account_id, row.member_id),
        member_id=row.member_id,
        member_name=row.member_name,
        role=row.role,
        source_key_id=source_key_id,
        scopes=ROLE_SCOPES[row.role],
        operator=row.operator,
        suspension=row.suspension,
        time_zone=row.time_zone,
        subscriber=row.subscriber,
        is_unconfirmed=row.is_unconfirmed and not is_by_operator_key,
        task_defaults=stored_defaults(row.task_defaults),
    )


class _Lookup(NamedTuple):
    digests: set[bytes]
    found: asyncio.Task[dict[bytes | str, Caller]]


class Authenticator:
    def __init__(
        self, database: Database, cache: ReplicatedCache, clock: Clock, operator_key: str
    ) -> None:
        self._database = database
        self._clock = clock
        self._operator_digest = digest(operator_key)
        self.operator = replace(OPERATOR, source_key_id=self.operator_key_id)
        #: By a key's digest, by its id, and by a member's id.
        self._callers: dict[bytes | str, Caller] = {}
        self._generation = 0
        self._looking_up = asyncio.Lock()
        self._next_lookup: _Lookup | None = None
        cache.follow("key", self._invalidate)
        cache.follow("account", self._invalidate)
        cache.follow("account", self._reload_operator)

    @property
    def operator_key_id(self) -> str:
        """Unlike `OPERATOR.key_id`, it changes when the operator's key is replaced."""
        return f"{OPERATOR.key_id}_{self._operator_digest.hex()[:16]}"

    def remembered(self, api_key: str) -> Caller | None:
        """The cached caller. None means that `authenticate` must decide."""
        hashed = digest(api_key)
        if hmac.compare_digest(hashed, self._operator_digest):
            return self.operator
        caller = self._callers.get(hashed)
        return caller if caller and self._is_usable(caller) else None

    async def authenticate(self, api_key: str) -> Caller:
        caller = self.remembered(api_key) or await self._find_by_digest(digest(api_key))
        if not caller or self._has_expired(caller):
            raise Unauthenticated("This API key has expired, is unknown or has been revoked.")
        if caller.suspension:
            raise Forbidden(f"The operator has suspended this account: {caller.suspension}")
        return caller

    async def caller_with(self, key_id: str) -> Caller | None:
        """None for a key that is revoked or expired, or whose account is suspended."""
        if key_id in (OPERATOR.key_id, self.operator_key_id):
            return self.operator
        caller = self._callers.get(key_id) or await self._find_by_id(key_id)
        return caller if caller and self._is_usable(caller) else None

    async def member(self, member_id: str) -> Caller | None:
        """None for a member who was removed, or whose account is suspended."""
        if not (caller := self._callers.get(member_id)):
            caller = (await self._find(_member(member_id), member_caller)).get(member_id)
        return caller if caller and self._is_usable(caller) else None

    async def is_live(self, key_id: str) -> bool:
        return await self.caller_with(key_id) is not None

    async def is_still_valid(self, caller: Caller) -> bool:
        """For a request that has waited. Its key or its member may have gone meanwhile."""
        member_id = member_behind(caller.account_id, caller.key_id)
        if member_id and not await self.member(member_id):
            return False
        return not caller.source_key_id or await self.is_live(caller.source_key_id)

    def _is_usable(self, caller: Caller) -> bool:
        return not (caller.suspension or (caller.expires_at and self._has_expired(caller)))

    def _has_expired(self, caller: Caller) -> bool:
        return caller.expires_at is not None and caller.expires_at <= self._clock.now()

    async def _find_by_digest(self, hashed: bytes) -> Caller | None:
        """Batches the lookups that arrive during one query, so that wrong keys cost little."""
        if not (lookup := self._next_lookup):
            digests: set[bytes] = set()
            self._next_lookup = lookup = _Lookup(
                digests, asyncio.create_task(self._look_up(digests))
            )
        lookup.digests.add(hashed)
        return (await asyncio.shield(lookup.found)).get(hashed)

    async def _look_up(self, digests: set[bytes]) -> dict[bytes | str, Caller]:
        async with self._looking_up:
            self._next_lookup = None
            return await self._find(_by_digest(digests), _key_caller)

    async def _find_by_id(self, key_id: str) -> Caller | None:
        query = _unrevoked(api_keys.c.id, api_keys.c.expires_at).where(api_keys.c.id == key_id)
        return (await self._find(query, _key_caller)).get(key_id)

    async def _find(
        self, query: Executable, caller_of: Callable[[Row[*tuple[Any, ...]]], Caller]
    ) -> dict[bytes | str, Caller]:
        generation = self._generation
        async with self._database.connection() as connection:
            found = {row.found_by: caller_of(row) for row in await connection.execute(query)}
        # A revocation that came during the query may be newer than its answer.
        if generation == self._generation:
            self._callers |= found
            while len(self._callers) > 2 * _CACHED_KEYS:
                del self._callers[next(iter(self._callers))]
        return found

    async def _reload_operator(
        self, connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        if ids is None or OPERATOR.account_id in ids:
            row = (await connection.execute(_member(OPERATOR.member_id))).one()
            current = select(operator_keys.c.digest).where(operator_keys.c.is_current)
            self._operator_digest = await connection.scalar(current) or self._operator_digest
            self.operator = replace(
                member_caller(row, self.operator_key_id), key_id=OPERATOR.key_id
            )

    async def _invalidate(self, _: AsyncConnection, ids: Collection[str] | None) -> None:
        self._generation += 1
        gone = set(ids or ())
        self._callers = {
            name: caller
            for name, caller in self._callers.items()
            if caller.key_id not in gone and caller.account_id not in gone
        }


def _member(member_id: str) -> Executable:
    query = select(members.c.id.label("found_by"), *CALLER_COLUMNS).select_from(LIVE_MEMBERS)
    return query.where(members.c.id == member_id)


def _by_digest(digests: set[bytes]) -> Executable:
    key, token = api_keys.c, access_tokens.c
    keys = _unrevoked(key.digest, key.expires_at).where(key.digest.in_(digests), key.app.is_(None))
    tokens = _unrevoked(token.digest, func.least(token.expires_at, key.expires_at))
    return keys.union_all(tokens.where(token.digest.in_(digests), token.key_id == key.id))


def _unrevoked(
    found_by: ColumnElement[Any], expires_at: ColumnElement[datetime]
) -> Select[*tuple[Any, ...]]:
    query = select(
        found_by.label("found_by"),
        expires_at.label("expires_at"),
        *api_keys.c["id", "scopes", "budget_amount", "budget_period", "app"],
        *KEPT_PERIOD_COLUMNS,
        *CALLER_COLUMNS,
    )
    unrevoked = api_keys.c.revoked_at.is_(None)
    joined = KEYS_WITH_PERIODS.join(LIVE_MEMBERS, members.c.id == api_keys.c.member_id)
    return query.select_from(joined).where(unrevoked)


def _key_caller(row: Row[*tuple[Any, ...]]) -> Caller:
    return replace(
        member_caller(row, row.id),
        key_id=row.id,
        scopes=frozenset(row.scopes),
        operator=row.operator and not row.app,
        budget=budget_in(row),
        kept_period=kept_period_in(row),
        expires_at=row.expires_at,
        app=app_in(row),
    )


def budget_in(row: Row[*tuple[Any, ...]]) -> Budget | None:
    return Budget(Money(row.budget_amount), row.budget_period) if row.budget_period else None


def app_in(row: Row[*tuple[Any, ...]]) -> ConnectedApp | None:
    return wire.load(row.app, ConnectedApp) if row.app else None


def kept_period_in(row: Row[*tuple[Any, ...]]) -> BudgetWindow | None:
    """`row` has the `KEPT_PERIOD_COLUMNS`."""
    return BudgetWindow(row.label, row.ends_at) if row.label else None
