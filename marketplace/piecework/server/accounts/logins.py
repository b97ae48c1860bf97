"""Members' logins: finding one by its name or its email address, and storing its credentials."""

import re
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, exists, func, or_, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR, Authenticator
from piecework.server.db.tables.signin import logins, members, second_factors
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, NotFound, Unauthenticated, quoted

#: A row of `members`, with `password_hash`, `email`, `email_confirmed` and `has_second_factor`.
Login = Row[*tuple[Any, ...]]

HAS_SECOND_FACTOR = (
    exists().where(second_factors.c.member_id == members.c.id).label("has_second_factor")
)
#: Mail software decodes what follows "=?" (RFC 2047), which could make other addresses of it.
_EMAIL = re.compile(r"(?!.*=\?)[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)+", re.ASCII)


@dataclass(frozen=True)
class Logins:
    authenticator: Authenticator

    def query(self) -> Select[*tuple[Any, ...]]:
        login = logins.c
        is_current = or_(login.key_id.is_(None), login.key_id == self.authenticator.operator_key_id)
        return (
            select(members, *login["password_hash", "email", "email_confirmed"], HAS_SECOND_FACTOR)
            .outerjoin_from(members, logins, (login.member_id == members.c.id) & is_current)
            .where(members.c.removed_at.is_(None))
        )

    async def where(
        self, connection: AsyncConnection, which: ColumnElement[bool], most: int | None = None
    ) -> list[Login]:
        """Those with a confirmed address come first, and then the oldest."""
        order = logins.c.email_confirmed.desc().nulls_last(), members.c.created_at
        return list(
            await connection.execute(self.query().where(which).order_by(*order).limit(most))
        )

    async def of(self, connection: AsyncConnection, member_id: str) -> Login:
        if not (found := await self.where(connection, members.c.id == member_id)):
            raise Unauthenticated("You are no longer a member of this account.")
        return found[0]

    async def locked(self, connection: AsyncConnection, member_id: str) -> Login:
        """Call it first in a transaction: the lock serializes the changes to a member's login."""
        own = select(members.c.id).filter_by(id=member_id)
        await connection.execute(own.with_for_update(key_share=True))
        return await self.of(connection, member_id)

    async def named(self, connection: AsyncConnection, name: str) -> Login:
        if not (found := await self.where(connection, members.c.name == name)):
            raise NotFound(f"There is no account or member {quoted(name)}.")
        return found[0]

    async def matching(self, connection: AsyncConnection, name_or_email: str) -> list[Login]:
        """A name's login, or those that have confirmed an address, in any number of accounts."""
        if "@" not in name_or_email:
            return await self.where(connection, members.c.name == name_or_email)
        which = _has_address(name_or_email) & logins.c.email_confirmed
        return await self.where(connection, which, limits.LOGINS_PER_EMAIL)

    async def unconfirmed(self, connection: AsyncConnection, email: str) -> list[Login]:
        which = _has_address(email) & ~logins.c.email_confirmed
        return await self.where(connection, which, limits.LOGINS_PER_EMAIL)

    async def store(self, connection: AsyncConnection, login: Login, **values: object) -> None:
        values["key_id"] = self.key_id_of(login.account_id)
        row = insert(logins).values(member_id=login.id, **values)
        await connection.execute(
            row.on_conflict_do_update(index_elements=["member_id"], set_=values)
        )

    def key_id_of(self, account_id: str) -> str | None:
        """The key with which the logins of this account end."""
        return self.authenticator.operator_key_id if account_id == OPERATOR.account_id else None


def _has_address(email: str) -> ColumnElement[bool]:
    return func.lower(logins.c.email) == email


def normalized_name(name: str) -> str:
    """Phone keyboards capitalize a word, and add a space after it."""
    return name.strip().lower()


def checked_email(email: str) -> str | None:
    email = email.strip()
    if email and (len(email) > limits.EMAIL_CHARS or not _EMAIL.fullmatch(email)):
        raise InvalidRequest("email: This is not an address like name@example.com.")
    return email or None
