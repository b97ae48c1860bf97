"""From a browser's token to its account, and the one-time links that begin a session."""

import secrets
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.keyring import ACCOUNT_COLUMNS, caller_of, digest
from piecework.server.store.tables.market import accounts
from piecework.server.store.tables.signin import sessions, sign_in_links, throttles
from piecework_schemas import limits
from piecework_schemas.errors import NotFound

#: What tasks and decisions record as their key, where a person made them in the web app.
WEB_KEY_ID = "key_web"
_TRUSTED_AFTER_LINK = timedelta(minutes=15)


class Session(Struct, frozen=True):
    caller: Caller
    #: Whether it may set a password without knowing the old one.
    is_trusted: bool


def new_token() -> str:
    return secrets.token_urlsafe(32)


async def begin(
    connection: AsyncConnection, account_id: str, now: datetime, *, by_link: bool = False
) -> str:
    await connection.execute(
        insert(sessions).values(
            digest=digest(token := new_token()),
            account_id=account_id,
            trusted_until=now + _TRUSTED_AFTER_LINK if by_link else None,
            expires_at=now + timedelta(days=limits.SESSION_DAYS),
        )
    )
    return token


async def find(connection: AsyncConnection, token: str, now: datetime) -> Session | None:
    query = select(*ACCOUNT_COLUMNS, sessions.c.trusted_until).join_from(sessions, accounts)
    live = sessions.c.digest == digest(token), sessions.c.expires_at > now
    if not (row := (await connection.execute(query.where(*live))).first()):
        return None
    is_trusted = bool(row.trusted_until and row.trusted_until > now)
    return Session(caller_of(row, WEB_KEY_ID), is_trusted)


async def end(connection: AsyncConnection, token: str) -> None:
    await connection.execute(delete(sessions).where(sessions.c.digest == digest(token)))


async def end_all(connection: AsyncConnection, account_id: str) -> None:
    """And its links, each of which could begin one."""
    for table in (sessions, sign_in_links):
        await connection.execute(delete(table).where(table.c.account_id == account_id))


async def issue_link(
    connection: AsyncConnection, account_id: str, now: datetime
) -> tuple[str, datetime]:
    token, expires_at = new_token(), now + timedelta(minutes=limits.SIGN_IN_LINK_MINUTES)
    row = {"digest": digest(token), "account_id": account_id, "expires_at": expires_at}
    await connection.execute(insert(sign_in_links).values(**row, purpose="reset"))
    return token, expires_at


async def name_behind_link(connection: AsyncConnection, token: str, now: datetime) -> str:
    query = select(accounts.c.name).join_from(sign_in_links, accounts)
    live = sign_in_links.c.digest == digest(token), sign_in_links.c.expires_at > now
    if not (name := await connection.scalar(query.where(*live))):
        raise _spent_link()
    return str(name)


async def use_link(connection: AsyncConnection, token: str, now: datetime) -> str:
    """The id of its account."""
    live = sign_in_links.c.digest == digest(token), sign_in_links.c.expires_at > now
    used = delete(sign_in_links).where(*live).returning(sign_in_links.c.account_id)
    if not (account_id := await connection.scalar(used)):
        raise _spent_link()
    return str(account_id)


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    for table in (sessions, sign_in_links):
        await connection.execute(delete(table).where(table.c.expires_at < now))
    await connection.execute(delete(throttles).where(throttles.c.resets_at < now))


def _spent_link() -> NotFound:
    return NotFound(
        "This link has been used or has expired. Ask for another, or run: piecework web link"
    )
