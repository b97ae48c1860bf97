"""Web sessions, and the one-time links that sign in, reset a password or confirm an address.

A session or a link that came from an API key works only for as long as that key does. Functions
that check this take `operator_key_id`, since the operator's key is a setting and has no row.
"""

import secrets
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import (
    ColumnElement,
    Row,
    Table,
    and_,
    delete,
    exists,
    insert,
    or_,
    select,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import (
    CALLER_COLUMNS,
    LIVE_MEMBERS,
    digest,
    is_live_key,
    member_caller,
)
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.logins import HAS_SECOND_FACTOR
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.signin import (
    invitations,
    logins,
    members,
    sessions,
    sign_in_links,
    throttles,
)
from piecework_schemas import limits
from piecework_schemas.errors import NotFound
from piecework_schemas.shared_settings import SecondFactorRule

_TRUSTED_AFTER_RESET = timedelta(minutes=15)
_WAIT_FOR_CODE = timedelta(minutes=15)

#: A reset link signs in too, and also lets its holder choose a password.
Purpose = Literal["sign_in", "reset", "confirm"]
Link = Row[*tuple[Any, ...]]


class SpentLink(NotFound):
    def __init__(self) -> None:
        super().__init__("This link has been used or has expired. Ask for another.")


class Session(Struct, frozen=True):
    token: str
    caller: Caller
    #: Whether it may set a password or an address without knowing the current password.
    is_trusted: bool
    #: What it must do about a second factor before it is signed in: give a code, or set one up.
    awaits: Literal["code", "setup"] | None


def new_token() -> str:
    return secrets.token_urlsafe(32)


async def begin(
    connection: AsyncConnection,
    member_id: str,
    key_id: str | None,
    now: datetime,
    *,
    by_reset_link: bool = False,
    passed_second_factor: bool = False,
) -> str:
    is_guarded = await connection.scalar(select(HAS_SECOND_FACTOR).where(members.c.id == member_id))
    awaits_code = is_guarded and not passed_second_factor
    await connection.execute(
        insert(sessions).values(
            digest=digest(token := new_token()),
            member_id=member_id,
            key_id=key_id,
            trusted_until=now + _TRUSTED_AFTER_RESET if by_reset_link else None,
            passed_second_factor=passed_second_factor,
            expires_at=now + (_WAIT_FOR_CODE if awaits_code else _lifetime()),
        )
    )
    return token


async def pass_second_factor(connection: AsyncConnection, token: str, now: datetime) -> str:
    """Returns the session's new token. The old one was given out before the code was known."""
    own = update(sessions).filter_by(digest=digest(token))
    await connection.execute(
        own.values(
            digest=digest(token := new_token()),
            passed_second_factor=True,
            expires_at=now + _lifetime(),
        )
    )
    return token


async def find(
    connection: AsyncConnection,
    token: str,
    now: datetime,
    operator_key_id: str,
    rule: SecondFactorRule,
) -> Session | None:
    own = sessions.c["key_id", "trusted_until", "passed_second_factor"]
    query = (
        select(*CALLER_COLUMNS, *own, logins.c.password_hash, HAS_SECOND_FACTOR)
        .select_from(LIVE_MEMBERS.join(sessions).outerjoin(logins))
        .where(sessions.c.digest == digest(token), is_live(sessions, now, operator_key_id))
    )
    if not (row := (await connection.execute(query)).first()):
        return None
    is_trusted = bool(row.trusted_until and (row.trusted_until > now or not row.password_hash))
    is_in_person = bool(row.trusted_until) or row.key_id in (None, operator_key_id)
    caller = replace(member_caller(row, row.key_id), is_in_person=is_in_person)
    if row.has_second_factor:
        return Session(token, caller, is_trusted, None if row.passed_second_factor else "code")
    return Session(token, caller, is_trusted, "setup" if is_required(rule, caller) else None)


def is_required(rule: SecondFactorRule, caller: Caller) -> bool:
    """Whether the operator requires a second factor of this member."""
    return rule == "everyone" or (rule == "operators" and caller.operator)


async def end(connection: AsyncConnection, token: str) -> None:
    await connection.execute(delete(sessions).where(sessions.c.digest == digest(token)))


async def end_all(connection: AsyncConnection, member_id: str, but: str = "") -> None:
    """Ends the member's sessions, and their links too, since each could begin a new one."""
    await end_links(connection, member_id)
    own = delete(sessions).filter_by(member_id=member_id)
    await connection.execute(own.where(sessions.c.digest != digest(but)))


async def end_those_from_keys(connection: AsyncConnection, member_id: str) -> None:
    """Ends the sessions and links that the member's own keys gave."""
    own_keys = select(api_keys.c.id).filter_by(member_id=member_id)
    for table in (sessions, sign_in_links):
        own = delete(table).filter_by(member_id=member_id)
        await connection.execute(own.where(table.c.key_id.in_(own_keys)))


async def end_links(connection: AsyncConnection, member_id: str) -> None:
    await connection.execute(delete(sign_in_links).filter_by(member_id=member_id))


async def issue_link(
    connection: AsyncConnection,
    member_id: str,
    purpose: Purpose,
    now: datetime,
    key_id: str | None = None,
) -> tuple[str, datetime]:
    token, expires_at = new_token(), now + timedelta(minutes=limits.SIGN_IN_LINK_MINUTES)
    row = {"member_id": member_id, "purpose": purpose, "key_id": key_id, "expires_at": expires_at}
    await connection.execute(insert(sign_in_links).values(digest=digest(token), **row))
    return token, expires_at


async def find_link(
    connection: AsyncConnection,
    token: str,
    purposes: tuple[Purpose, ...],
    now: datetime,
    operator_key_id: str,
) -> Link:
    """The link's row, with its member's `name`, `account_id` and `has_second_factor`."""
    query = select(sign_in_links, *members.c["name", "account_id"], HAS_SECOND_FACTOR)
    query = query.select_from(LIVE_MEMBERS.join(sign_in_links)).where(
        sign_in_links.c.digest == digest(token),
        is_live(sign_in_links, now, operator_key_id),
        sign_in_links.c.purpose.in_(purposes),
    )
    if not (link := (await connection.execute(query)).first()):
        raise SpentLink
    return link


async def use_link(connection: AsyncConnection, link: Link) -> None:
    if not (await connection.execute(delete(sign_in_links).filter_by(digest=link.digest))).rowcount:
        raise SpentLink


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    for table in (sessions, sign_in_links, invitations):
        await connection.execute(delete(table).where(table.c.expires_at < now))
    await connection.execute(delete(throttles).where(throttles.c.resets_at < now))


def _lifetime() -> timedelta:
    return timedelta(days=limits.SESSION_DAYS)


def is_live(table: Table, now: datetime, operator_key_id: str) -> ColumnElement[bool]:
    """For sessions, links and invitations."""
    key_id = table.c.key_id
    # A session has no budget, so it also ends when its key is given one.
    is_unbudgeted = api_keys.c.budget_period.is_(None)
    has_live_key = exists().where(api_keys.c.id == key_id, is_live_key(now), is_unbudgeted)
    return and_(
        table.c.expires_at > now,
        or_(key_id.is_(None), key_id == operator_key_id, has_live_key),
    )
