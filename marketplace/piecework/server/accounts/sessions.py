"""Web sessions, and the one-time links that sign in, reset a password or confirm an address.

A session or a link that came from an API key works only for as long as that key does. Functions
that check this take `operator_key_id`, since the operator's key is a setting and has no row.
"""

import secrets
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, Table, and_, delete, exists, insert, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import ACCOUNT_COLUMNS, caller_of, digest, is_live_key
from piecework.server.accounts.callers import Caller
from piecework.server.db.tables.market import accounts, api_keys
from piecework.server.db.tables.signin import logins, sessions, sign_in_links, throttles
from piecework_schemas import limits
from piecework_schemas.errors import NotFound

#: What tasks and decisions record as their key, where a person made them in the web app.
WEB_KEY_ID = "key_web"
_TRUSTED_AFTER_RESET = timedelta(minutes=15)

#: A reset link signs in too, and also lets its holder choose a password.
Purpose = Literal["sign_in", "reset", "confirm"]
Link = Row[*tuple[Any, ...]]


class Session(Struct, frozen=True):
    caller: Caller
    #: Whether it may set a password or an address without knowing the current password.
    is_trusted: bool


def new_token() -> str:
    return secrets.token_urlsafe(32)


async def begin(
    connection: AsyncConnection,
    account_id: str,
    key_id: str | None,
    now: datetime,
    *,
    by_reset_link: bool = False,
) -> str:
    await connection.execute(
        insert(sessions).values(
            digest=digest(token := new_token()),
            account_id=account_id,
            key_id=key_id,
            trusted_until=now + _TRUSTED_AFTER_RESET if by_reset_link else None,
            expires_at=now + timedelta(days=limits.SESSION_DAYS),
        )
    )
    return token


async def find(
    connection: AsyncConnection, token: str, now: datetime, operator_key_id: str
) -> Session | None:
    query = (
        select(*ACCOUNT_COLUMNS, *sessions.c["key_id", "trusted_until"], logins.c.password_hash)
        .select_from(sessions.join(accounts).outerjoin(logins))
        .where(_is_live(sessions, token, now, operator_key_id))
    )
    if not (row := (await connection.execute(query)).first()):
        return None
    is_trusted = bool(row.trusted_until and (row.trusted_until > now or not row.password_hash))
    return Session(caller_of(row, WEB_KEY_ID, row.key_id), is_trusted)


async def end(connection: AsyncConnection, token: str) -> None:
    await connection.execute(delete(sessions).where(sessions.c.digest == digest(token)))


async def end_all(connection: AsyncConnection, account_id: str) -> None:
    """Ends the account's sessions, and its links too, since each could begin a new one."""
    await end_links(connection, account_id)
    await connection.execute(delete(sessions).where(sessions.c.account_id == account_id))


async def end_links(connection: AsyncConnection, account_id: str) -> None:
    await connection.execute(delete(sign_in_links).filter_by(account_id=account_id))


async def issue_link(
    connection: AsyncConnection,
    account_id: str,
    purpose: Purpose,
    now: datetime,
    key_id: str | None = None,
) -> tuple[str, datetime]:
    token, expires_at = new_token(), now + timedelta(minutes=limits.SIGN_IN_LINK_MINUTES)
    row = {"account_id": account_id, "purpose": purpose, "key_id": key_id, "expires_at": expires_at}
    await connection.execute(insert(sign_in_links).values(digest=digest(token), **row))
    return token, expires_at


async def find_link(
    connection: AsyncConnection,
    token: str,
    purposes: tuple[Purpose, ...],
    now: datetime,
    operator_key_id: str,
) -> Link:
    """The link's row, with its account's `name`."""
    query = select(sign_in_links, accounts.c.name).join_from(sign_in_links, accounts)
    query = query.where(
        _is_live(sign_in_links, token, now, operator_key_id), sign_in_links.c.purpose.in_(purposes)
    )
    if not (link := (await connection.execute(query)).first()):
        raise _spent_link()
    return link


async def use_link(connection: AsyncConnection, link: Link) -> None:
    if not (await connection.execute(delete(sign_in_links).filter_by(digest=link.digest))).rowcount:
        raise _spent_link()


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    for table in (sessions, sign_in_links):
        await connection.execute(delete(table).where(table.c.expires_at < now))
    await connection.execute(delete(throttles).where(throttles.c.resets_at < now))


def _is_live(table: Table, token: str, now: datetime, operator_key_id: str) -> ColumnElement[bool]:
    key_id = table.c.key_id
    # A session has no budget, so it also ends when its key is given one.
    is_unbudgeted = api_keys.c.budget_period.is_(None)
    has_live_key = exists().where(api_keys.c.id == key_id, is_live_key(now), is_unbudgeted)
    return and_(
        table.c.digest == digest(token),
        table.c.expires_at > now,
        or_(key_id.is_(None), key_id == operator_key_id, has_live_key),
    )


def _spent_link() -> NotFound:
    return NotFound(
        "This link has been used or has expired. Ask for another, or run: piecework web link"
    )
