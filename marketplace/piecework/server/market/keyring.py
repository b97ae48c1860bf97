"""From an API key to its caller, in memory after the first time."""

import hashlib
import hmac
from collections.abc import Collection

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.mirror import Mirror
from piecework.server.store.database import Database
from piecework.server.store.tables.market import accounts, api_keys
from piecework_schemas.accounts import ALL_SCOPES, Budget
from piecework_schemas.errors import Forbidden, Unauthenticated
from piecework_schemas.money import Money

#: The operator's first key is a setting, not a row, so that changing the setting revokes it.
OPERATOR = Caller(
    account_id="account_operator",
    account_name="operator",
    key_id="key_operator",
    scopes=frozenset(ALL_SCOPES),
    operator=True,
    subscriber=True,
)

_REMEMBERED_KEYS = 100_000


def digest(api_key: str) -> bytes:
    """Keys are 256 random bits, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(api_key.encode(errors="replace")).digest()


async def time_zone_of(connection: AsyncConnection, caller: Caller) -> str:
    """The account's own: the operator's first key is no row, and so carries none."""
    mine = select(accounts.c.time_zone).where(accounts.c.id == caller.account_id)
    time_zone: str = (await connection.execute(mine)).scalar_one()
    return time_zone


class Keyring:
    def __init__(self, database: Database, mirror: Mirror, operator_key: str) -> None:
        self._database = database
        self._operator_digest = digest(operator_key)
        #: By digest and by id.
        self._callers: dict[bytes | str, Caller] = {}
        self._generation = 0
        mirror.follow("key", self._forget)
        mirror.follow("account", self._forget)

    async def authenticate(self, api_key: str) -> Caller:
        hashed = digest(api_key)
        if hmac.compare_digest(hashed, self._operator_digest):
            return OPERATOR
        caller = self._callers.get(hashed) or await self._find(hashed, api_keys.c.digest == hashed)
        if not caller:
            raise Unauthenticated("This API key is unknown or has been revoked.")
        if caller.suspension:
            raise Forbidden(f"The operator has suspended this account: {caller.suspension}")
        return caller

    async def caller_with(self, key_id: str) -> Caller | None:
        """None for a key that is revoked, or whose account is suspended."""
        if key_id == OPERATOR.key_id:
            return OPERATOR
        caller = self._callers.get(key_id) or await self._find(key_id, api_keys.c.id == key_id)
        return None if caller and caller.suspension else caller

    async def is_live(self, key_id: str) -> bool:
        return await self.caller_with(key_id) is not None

    async def _find(self, name: bytes | str, matches: ColumnElement[bool]) -> Caller | None:
        generation = self._generation
        async with self._database.connection() as connection:
            caller = await _live_caller(connection, matches)
        # A revocation that came during the query may be newer than its answer.
        if caller and generation == self._generation:
            if len(self._callers) >= _REMEMBERED_KEYS:
                del self._callers[next(iter(self._callers))]
            self._callers[name] = caller
        return caller

    async def _forget(self, _: AsyncConnection, ids: Collection[str] | None) -> None:
        self._generation += 1
        gone = set(ids or ())
        self._callers = {
            name: caller
            for name, caller in self._callers.items()
            if caller.key_id not in gone and caller.account_id not in gone
        }


async def _live_caller(connection: AsyncConnection, matches: ColumnElement[bool]) -> Caller | None:
    key, account = api_keys.c, accounts.c
    query = select(
        *key["id", "account_id", "scopes", "budget_amount", "budget_period"],
        *account["name", "operator", "suspension", "time_zone", "subscriber"],
    )
    found = await connection.execute(
        query.join_from(api_keys, accounts).where(matches, key.revoked_at.is_(None))
    )
    if not (row := found.first()):
        return None
    return Caller(
        account_id=row.account_id,
        account_name=row.name,
        key_id=row.id,
        scopes=frozenset(row.scopes),
        operator=row.operator,
        suspension=row.suspension,
        time_zone=row.time_zone,
        subscriber=row.subscriber,
        budget=Budget(Money(row.budget_amount), row.budget_period) if row.budget_period else None,
    )
