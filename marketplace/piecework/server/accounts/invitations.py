"""Invitations to join an account, by mail or by a link that the inviter passes on.

An invitation works once, and ends when its inviter stops being an owner.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import consents, keys, mail, passwords, sessions
from piecework.server.accounts.authentication import digest
from piecework.server.accounts.callers import MEMBER_KIND, Caller
from piecework.server.accounts.logins import Login, checked_email, normalized_name
from piecework.server.accounts.sign_in import Cookies, SignIn
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.market import accounts
from piecework.server.db.tables.signin import invitations, members
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.members import Role
from piecework_schemas.names import Slug, new_id
from piecework_schemas.site import Site

log = logging.getLogger(__name__)

#: A row of `invitations`, with the `account`'s name and the `inviter`'s.
Invitation = Row[*tuple[Any, ...]]

_INVITATION_MAIL = """{inviter} invites you to the account "{account}" on {site}, as {role}.

To join it, open this link within {days} days:

{url}

If you do not know this account, there is nothing to do.
"""
_JOINED_MAIL = """{name} has joined the account "{account}" as {role}, invited by {inviter}.

To see or remove its members, go to {origin}/members
"""
_WITH_NAMES = (
    select(invitations, accounts.c.name.label("account"), members.c.name.label("inviter"))
    .join_from(invitations, accounts, accounts.c.id == invitations.c.account_id)
    .join(members, members.c.id == invitations.c.invited_by)
)


class _Newcomer(Struct):
    name: Slug


@dataclass(frozen=True)
class Invitations:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    sign_in: SignIn
    site: Callable[[], Site]

    async def create(self, caller: Caller, role: Role, email: str, origin: str) -> str | None:
        """Returns the link, unless it was mailed. Only the address then has it, and is proved."""
        caller.require_owner_in_person()
        address, token = checked_email(email), sessions.new_token()
        if address and not self.sign_in.mail.is_set_up:
            raise InvalidRequest("email: The operator has not set up mail. Make a link instead.")
        await self._store(caller, token, role, address)
        url = f"{self.sign_in.settings.origin(origin)}/join/{token}"
        if not address:
            return url
        names = {"inviter": caller.member_name, "account": caller.account_name, "role": role}
        site, days = self.site().name, limits.INVITATION_DAYS
        text = _INVITATION_MAIL.format(site=site, days=days, url=url, **names)
        self.sign_in.mail.send(address, f"Join {caller.account_name} on {site}", text)
        return None

    async def pending(self, caller: Caller) -> list[Invitation]:
        caller.require("read")
        own = invitations.c.account_id == caller.account_id
        query = _WITH_NAMES.where(own, self._is_live())
        async with self.database.connection() as connection:
            return list(await connection.execute(query.order_by(invitations.c.id)))

    async def withdraw(self, caller: Caller, id: str) -> None:
        caller.require("manage")
        async with self.database.connection() as connection:
            own = delete(invitations).filter_by(id=id, account_id=caller.account_id)
            if not (await connection.execute(own)).rowcount:
                raise NotFound("This invitation has been accepted or withdrawn already.")

    async def find(self, token: str) -> Invitation:
        query = _WITH_NAMES.where(invitations.c.digest == digest(token), self._is_live())
        async with self.database.connection() as connection:
            if not (invitation := (await connection.execute(query)).first()):
                raise sessions.SpentLink
        return invitation

    async def accept(
        self, token: str, name: str, password: str, address: str, terms_version: int | None
    ) -> Cookies:
        invitation, sign_in = await self.find(token), self.sign_in
        name = wire.convert({"name": normalized_name(name)}, _Newcomer).name
        await sign_in.count_try_from(address)
        hashed, email = await sign_in.hashing.hashed(password), invitation.email
        async with self.database.transaction() as connection:
            owners = await mail.confirmed_address(connection, invitation.account_id)
            member_id = await _join(connection, invitation, name, now := self.clock.now())
            await consents.record(
                connection, invitation.account_id, terms_version, "invitation", now, member_id
            )
            login = await sign_in.logins.of(connection, member_id)
            await sign_in.logins.store(
                connection, login, password_hash=hashed, email=email, email_confirmed=bool(email)
            )
            cookies = await sign_in.begin(connection, login, hashed)
            await self._announce(connection, owners, login, invitation)
        return cookies

    def _is_live(self) -> ColumnElement[bool]:
        operator_key_id = self.sign_in.authenticator.operator_key_id
        return sessions.is_live(invitations, self.clock.now(), operator_key_id)

    async def _store(self, caller: Caller, token: str, role: Role, address: str | None) -> None:
        now, account_id = self.clock.now(), caller.account_id
        async with self.database.connection() as connection:
            most = limits.INVITATIONS_PER_ACCOUNT
            await passwords.count_try(connection, f"invite {account_id}", most, now)
            if address:
                await self.sign_in.mail.count_unconfirmed(connection, address)
        async with self.cache.change() as change:
            await keys.require_current(change, caller)
            if address:
                earlier = delete(invitations).filter_by(account_id=account_id, email=address)
                await change.connection.execute(earlier)
            await _require_room(change.connection, account_id, now)
            await change.connection.execute(
                insert(invitations).values(
                    id=new_id("invitation", now),
                    digest=digest(token),
                    account_id=account_id,
                    invited_by=caller.member_id,
                    role=role,
                    email=address,
                    key_id=caller.source_key_id,
                    expires_at=now + timedelta(days=limits.INVITATION_DAYS),
                )
            )

    async def _announce(
        self, connection: AsyncConnection, owners: str | None, login: Login, invitation: Invitation
    ) -> None:
        log.info("%s joined as %s, invited by %s", login.name, login.role, invitation.inviter)
        origin = self.sign_in.settings.origin()
        text = _JOINED_MAIL.format(name=login.name, origin=origin, **invitation._asdict())
        subject = f"{login.name} has joined your account"
        await self.sign_in.mail.outbox.add_for(connection, login.account_id, owners, subject, text)


async def _join(
    connection: AsyncConnection, invitation: Invitation, name: str, now: datetime
) -> str:
    """Uses the invitation up, and returns the new member's id."""
    if not (await connection.execute(delete(invitations).filter_by(id=invitation.id))).rowcount:
        raise sessions.SpentLink
    row = insert(members).values(
        id=(id := new_id(MEMBER_KIND, now)),
        account_id=invitation.account_id,
        name=f"{invitation.account}/{name}",
        role=invitation.role,
        created_at=now,
    )
    if not (await connection.execute(row.on_conflict_do_nothing())).rowcount:
        raise Conflict(f"name: Another member is called {quoted(name)}. Choose another name.")
    return id


async def _require_room(connection: AsyncConnection, account_id: str, now: datetime) -> None:
    joined = select(members.c.id).filter_by(account_id=account_id, removed_at=None)
    invited = select(invitations.c.id).where(
        invitations.c.account_id == account_id, invitations.c.expires_at > now
    )
    count = await connection.execute(
        select(func.count()).select_from(joined.union_all(invited).subquery())
    )
    if count.scalar_one() >= limits.MEMBERS_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.MEMBERS_PER_ACCOUNT} members and invitations. "
            "Remove some first."
        )
