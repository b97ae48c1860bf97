"""An account's members: listing them, changing their roles, removing them and letting them back in.

Access that is given to a person outlives any key. So only an owner who has signed in in person
gives it, and a key can only take it away from those who are not owners.
"""

import logging
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts, keys, second_factors, sessions
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.login_mail import LoginMail
from piecework.server.accounts.logins import Login, Logins
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db import audit_log, recovery_log
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables import signin
from piecework.server.db.tables.signin import invitations, logins, members
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, Forbidden, NotFound, quoted
from piecework_schemas.members import ROLE_SCOPES, Member, Role
from piecework_schemas.pages import Page

log = logging.getLogger(__name__)

EVERYONE = PageRequest(None, limits.MEMBERS_PER_ACCOUNT)
_IS_LIVE = members.c.removed_at.is_(None)
_IS_GUARDED = members.c.id == signin.second_factors.c.member_id


@dataclass(frozen=True)
class Members:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    logins: Logins
    mail: LoginMail

    async def page(
        self, caller: Caller, window: PageRequest, account: str | None = None
    ) -> Page[Member]:
        """The operator may name another account."""
        async with self.database.connection() as connection:
            account_id = (await accounts.readable(connection, caller, account)).id
            query = self.logins.query().where(members.c.account_id == account_id)
            return await newest_first(connection, query, members.c.id, window, _view)

    async def set_role(self, caller: Caller, member_id: str, role: Role) -> None:
        caller.require_owner_in_person()
        async with self.cache.change() as change:
            member = await self._changeable(change, caller, member_id)
            if member.role != role:
                await _require_another_owner(change.connection, member)
                await _set_role(change, member, role, self.clock.now())
                await recovery_log.note(change.connection, "member_role", [member.id], role)
        log.info("%s gave %s the role %s", caller.member_name, member.name, role)

    async def remove(self, caller: Caller, member_id: str) -> None:
        """Anyone may leave. Their tasks run on, and their schedules pause."""
        if member_id == caller.member_id:
            caller.require_personal()
        else:
            caller.require("manage")
        async with self.cache.change() as change:
            member = await self._changeable(change, caller, member_id)
            await _require_another_owner(change.connection, member)
            if member.role == "owner":
                caller.require_owner_in_person()
            await _remove(change, member, self.clock.now())
        log.info("%s removed the member %s", caller.member_name, member.name)

    async def reset_second_factor(self, caller: Caller, member_id: str) -> None:
        """For a member who has lost both their app and their recovery codes."""
        caller.require_operator("manage")
        async with self.database.transaction() as connection:
            member = await self._locked(connection, member_id)
            require_may_recover(caller, member)
            if not member.has_second_factor:
                raise Conflict(f"{member.name} has no second factor.")
            await second_factors.remove(connection, member.id)
            await sessions.end_all(connection, member.id)
            await _record_reset(connection, caller, member, self.clock.now())
            await self.mail.notify(connection, member, "second_factor_reset")

    async def retire_old_operator_keys(self, change: Change) -> None:
        """Ends the keys, the login and the members that a replaced operator key gave."""
        connection, now = change.connection, self.clock.now()
        current = self.logins.authenticator.operator_key_id
        if count := await keys.revoke_made_by_replaced(change, current, now):
            log.warning("The operator key was replaced, so %d keys that it made are revoked", count)
        own = members.c.account_id == OPERATOR.account_id
        stale = select(logins.c.member_id).where(logins.c.key_id != current).correlate(None)
        for member in await self.logins.where(connection, own & members.c.id.in_(stale)):
            log.warning("The operator key was replaced, so the login %s is removed", member.name)
            if member.id == OPERATOR.member_id:
                await _delete_credentials(connection, member.id)
            else:
                await _remove(change, member, now)
        first = update(logins).filter_by(member_id=OPERATOR.member_id)
        await connection.execute(first.values(key_id=current))

    async def _changeable(self, change: Change, caller: Caller, member_id: str) -> Login:
        await keys.require_current(change, caller)
        member = await self._locked(change.connection, member_id, caller.account_id)
        if member.id == OPERATOR.member_id:
            raise Forbidden('The member "operator" holds the operator key, and stays an owner.')
        return member

    async def _locked(
        self, connection: AsyncConnection, member_id: str, account_id: str | None = None
    ) -> Login:
        found = await self.logins.where(connection, members.c.id == member_id)
        if not found or account_id not in (None, found[0].account_id):
            raise NotFound(f"There is no member {quoted(member_id)}.")
        return await self.logins.locked(connection, member_id)


def require_may_recover(operator: Caller, member: Login) -> None:
    """Otherwise one of the operator's people could pass for another, or undo their own factor."""
    if member.account_id == OPERATOR.account_id and operator.key_id != OPERATOR.key_id:
        raise Forbidden(
            "For a member of the operator's account this needs the operator key itself. Run "
            "`piecework web link` or `piecework members reset-second-factor` with it."
        )


async def require_no_factor_bypassed(connection: AsyncConnection, caller: Caller) -> None:
    """Guards what revoking a stolen key could not undo, once an owner has a second factor."""
    if await connection.scalar(select(exists().where(_owners_of(caller.account_id), _IS_GUARDED))):
        caller.require_in_person()


async def require_may_close(connection: AsyncConnection, caller: Caller) -> None:
    """Closing removes the other owners, which a key may not do."""
    caller.require("manage")
    await require_no_factor_bypassed(connection, caller)
    others = exists().where(_owners_of(caller.account_id), members.c.id != caller.member_id)
    if await connection.scalar(select(others)):
        caller.require_in_person()


async def replay_role(change: Change, member_id: str, role: Role | None, now: datetime) -> None:
    """Repeats a change of role, or a removal, that a restore has undone.

    The owner who took over may have joined after the backup. Then this one stays an owner with no
    way in, so that the operator has someone to make a link for.
    """
    found = await change.connection.execute(select(members).filter_by(id=member_id).where(_IS_LIVE))
    if not (member := found.first()) or member.role == role:
        return
    if await _is_last_owner(change.connection, member):
        await _end_access(change, member, now)
    elif role:
        await _set_role(change, member, role, now)
    else:
        await _remove(change, member, now)


async def erase(change: Change, account_id: str, now: datetime) -> None:
    """Removes all members of an account that closes, and forgets their names."""
    own = members.c.account_id == account_id
    for member in await change.connection.execute(select(members).where(own, _IS_LIVE)):
        await _remove(change, member, now)
    await change.connection.execute(update(members).where(own).values(name=members.c.id))


async def _set_role(change: Change, member: Login, role: Role, now: datetime) -> None:
    connection = change.connection
    await connection.execute(update(members).filter_by(id=member.id).values(role=role))
    await keys.narrow(change, member.id, ROLE_SCOPES[role], now)
    await sessions.end_those_from_keys(connection, member.id)
    await connection.execute(delete(invitations).filter_by(invited_by=member.id))
    await change.touch("account", member.account_id)


async def _remove(change: Change, member: Login, now: datetime) -> None:
    own = update(members).filter_by(id=member.id)
    await change.connection.execute(own.values(removed_at=now))
    await recovery_log.note(change.connection, "member_role", [member.id])
    await _end_access(change, member, now)


async def _end_access(change: Change, member: Login, now: datetime) -> None:
    await _delete_credentials(change.connection, member.id)
    await keys.revoke_those_of(change, member.id, now)
    await change.touch("account", member.account_id)


async def _delete_credentials(connection: AsyncConnection, member_id: str) -> None:
    for table in (logins, signin.second_factors):
        await connection.execute(delete(table).filter_by(member_id=member_id))
    await connection.execute(delete(invitations).filter_by(invited_by=member_id))
    await sessions.end_all(connection, member_id)


async def _require_another_owner(connection: AsyncConnection, member: Login) -> None:
    if await _is_last_owner(connection, member):
        raise Conflict(
            f"{member.name} is the account's last owner. Make another member an owner first."
        )


async def _is_last_owner(connection: AsyncConnection, member: Login) -> bool:
    others = exists().where(_owners_of(member.account_id), members.c.id != member.id)
    return member.role == "owner" and not await connection.scalar(select(others))


def _owners_of(account_id: str) -> ColumnElement[bool]:
    return (members.c.account_id == account_id) & (members.c.role == "owner") & _IS_LIVE


async def _record_reset(
    connection: AsyncConnection, operator: Caller, member: Login, now: datetime
) -> None:
    account, reason = member.name.partition("/")[0], f"For {member.name}."
    await audit_log.record(connection, operator.key_id, now, "reset_second_factor", account, reason)


def _view(login: Login) -> Member:
    email = login.email if login.email_confirmed else None
    return Member(
        login.id, login.name, login.role, email, login.has_second_factor, login.created_at
    )
