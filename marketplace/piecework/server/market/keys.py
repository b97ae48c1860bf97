"""Making, listing and revoking API keys. Only a key's digest is stored."""

import secrets
from datetime import datetime

from sqlalchemy import ColumnElement, and_, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.keyring import digest
from piecework.server.market.mirror import Change
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.market import api_keys
from piecework_schemas import limits
from piecework_schemas.accounts import ALL_SCOPES, Key, KeyRequest, NewKey, Scope
from piecework_schemas.errors import Forbidden, NotFound, TooLarge, quoted
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page


async def issue(
    connection: AsyncConnection,
    account_id: str,
    name: str,
    scopes: tuple[Scope, ...],
    now: datetime,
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
        )
    )
    return key


async def create(change: Change, caller: Caller, request: KeyRequest, now: datetime) -> NewKey:
    """A key can give another no scope that it lacks itself."""
    caller.require("manage")
    wanted = frozenset(request.scopes or caller.scopes)
    if beyond := wanted - caller.scopes:
        raise Forbidden(f"This key cannot give scopes that it lacks: {', '.join(sorted(beyond))}.")
    live = await change.connection.execute(select(func.count()).where(_live_keys_of(caller)))
    if live.scalar_one() >= limits.KEYS_PER_ACCOUNT:
        raise TooLarge(f"An account may have {limits.KEYS_PER_ACCOUNT:,} keys. Revoke some first.")
    scopes = tuple(scope for scope in ALL_SCOPES if scope in wanted)
    return await issue(change.connection, caller.account_id, request.name, scopes, now)


async def page(connection: AsyncConnection, caller: Caller, window: Window) -> Page[Key]:
    caller.require("read")
    return await newest_first(
        connection,
        select(api_keys).where(_live_keys_of(caller)),
        api_keys.c.id,
        window,
        lambda row: Key(row.id, row.name, tuple(row.scopes), row.created_at),
    )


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
