"""Recovery after a restore: payouts and account management wait for the operator to confirm.

Restored books show earnings that have been paid since, and keys that have been revoked since.
"""

import logging
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Select, case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts, keys, sessions
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.backups.replay import LogCopy
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import lost
from piecework.server.billing.payouts.books import PayoutBooks
from piecework.server.cache import ReplicatedCache
from piecework.server.db import recovery_log
from piecework.server.db.database import among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables import market as market_tables
from piecework.server.db.tables import signin
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.operations import recovery, unconfirmed_accounts
from piecework.server.db.tables.signin import logins
from piecework.server.jobs import BackgroundJobs
from piecework.server.oversight.moderation import operator_change
from piecework_metering import ledger
from piecework_metering.payouts import sending
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.pages import Page
from piecework_schemas.recovery import (
    KeysConfirmation,
    LostPayout,
    PayoutsConfirmation,
    Recovery,
    RestoredKey,
)

log = logging.getLogger(__name__)

_COPY_SECONDS = 1
_PRUNE_SECONDS = 3_600
#: Our clock and Stripe's may differ, and a transfer may be older than its booking.
_LOOK_BACK = timedelta(days=2)


class RestoreRecovery:
    def __init__(
        self,
        context: BillingContext,
        cache: ReplicatedCache,
        books: PayoutBooks,
        marketplace_id: str,
    ) -> None:
        self._context = context
        self._cache = cache
        self._books = books
        self._marketplace_id = marketplace_id

    async def start(self, stack: AsyncExitStack, background: BackgroundJobs) -> None:
        copy = LogCopy(
            self._context.database, Path(self._context.settings.home), self._marketplace_id
        )
        if await copy.is_ahead():
            await self._replay(copy)
        async with self._context.database.connection() as connection:
            status = await lost.recovery_status(connection)
        if not (status.payouts_confirmed and status.keys_confirmed):
            log.warning("A restore waits for your confirmation. Run: piecework recovery show")
        stack.push_async_callback(_copy_last_notes, copy)
        background.every(_COPY_SECONDS, copy.catch_up, name="LogCopy.catch_up")
        background.every(_PRUNE_SECONDS, copy.prune, name="LogCopy.prune")

    async def status(self, caller: Caller) -> Recovery:
        caller.require_operator("read")
        async with self._context.database.connection() as connection:
            return await lost.recovery_status(connection)

    async def lost_payouts(self, caller: Caller) -> list[LostPayout]:
        status = await self.status(caller)
        if status.payouts_confirmed or not status.restored_to:
            return []
        return await lost.find(self._context, status.restored_to - _LOOK_BACK)

    async def confirm_payouts(self, caller: Caller, asked: PayoutsConfirmation) -> Recovery:
        caller.require_operator("manage")
        missing = await self.lost_payouts(caller)
        async with operator_change(self._cache, self._context.clock, caller) as decision:
            connection = decision.change.connection
            if not (await lost.recovery_status(connection)).payouts_confirmed:
                await lost.book(
                    connection, missing, asked.leave_out, self._books.terms, decision.now
                )
                await connection.execute(update(recovery).values(payouts_confirmed=True))
                left_out = f"Left out: {', '.join(asked.leave_out)}" if asked.leave_out else None
                await decision.record("confirm_payouts", "after_restore", left_out)
            return await lost.recovery_status(connection)

    async def restored_keys(self, caller: Caller, window: PageRequest) -> Page[RestoredKey]:
        caller.require_operator("read")
        key, account = api_keys.c, market_tables.accounts.c
        query = (
            select(key.id, account.name.label("account"), key.name, key.scopes, key.created_at)
            .join_from(api_keys, market_tables.accounts)
            .where(key.revoked_at.is_(None), key.account_id.in_(select(unconfirmed_accounts)))
        )
        async with self._context.database.connection() as connection:
            return await newest_first(
                connection, query, key.id, window, lambda row: RestoredKey(**row._asdict())
            )

    async def confirm_keys(self, caller: Caller, asked: KeysConfirmation) -> Recovery:
        async with operator_change(self._cache, self._context.clock, caller) as decision:
            change, connection = decision.change, decision.change.connection
            if (await lost.recovery_status(connection)).keys_confirmed:
                raise Conflict("No restore waits for its keys, so nothing was revoked or cleared.")
            await _require_keys(connection, asked.revoke)
            revoked = await keys.revoke_families(
                change, among(api_keys.c.id, asked.revoke), decision.now
            )
            for name in asked.clear_passwords:
                await _clear_password(connection, (await accounts.named(connection, name)).id)
            confirmed = delete(unconfirmed_accounts).returning(unconfirmed_accounts.c.account_id)
            await change.touch("account", *await connection.scalars(confirmed))
            await connection.execute(update(recovery).values(keys_confirmed=True))
            done = f"Keys revoked: {revoked}. Passwords cleared: {len(asked.clear_passwords)}."
            await decision.record("confirm_keys", "after_restore", done)
            return await lost.recovery_status(connection)

    async def _replay(self, copy: LogCopy) -> None:
        """This also notices a database that was restored without `piecework restore`."""
        now = self._context.clock.now()
        async with self._cache.change() as change:
            connection = change.connection
            if not (count := await copy.replay(change, now)):
                return
            status = await lost.recovery_status(connection)
            known = None if status.payouts_confirmed else status.restored_to
            await begin(connection, known or await ledger.last_posted_at(connection) or now, now)
            everyone = (await connection.scalars(select(unconfirmed_accounts))).all()
            await change.touch("account", *everyone)
            await change.touch("webhook", *everyone)
        log.warning("The database lacked %d notes of the recovery log. They are replayed.", count)


async def begin(connection: AsyncConnection, restored_to: datetime, now: datetime) -> None:
    """Marks the database as restored. A backup of unconfirmed books keeps their earlier moment."""
    earliest = func.least(recovery.c.restored_to, restored_to)
    again = {
        "restored_to": case((recovery.c.payouts_confirmed, restored_to), else_=earliest),
        "payouts_confirmed": False,
        "keys_confirmed": False,
    }
    row = insert(recovery).values(restored_to=restored_to)
    await connection.execute(row.on_conflict_do_update(index_elements=["sole"], set_=again))
    everyone = select(market_tables.accounts.c.id)
    await connection.execute(
        insert(unconfirmed_accounts).from_select(["account_id"], everyone).on_conflict_do_nothing()
    )
    for table in (signin.sessions, signin.sign_in_links, signin.invitations):
        await connection.execute(update(table).values(expires_at=func.to_timestamp(0)))
    # The operator confirms the restore, so must sign in with the key and not an old password.
    own = update(logins).where(logins.c.member_id.in_(_members_of(OPERATOR.account_id)))
    await connection.execute(own.values(password_hash=None, email_confirmed=False))
    await sending.stop_resending(connection, now)


async def _copy_last_notes(copy: LogCopy) -> None:
    try:
        await copy.catch_up()
    except Exception as error:
        log.warning("The recovery log in the home is not up to date: %r", error)


async def _require_keys(connection: AsyncConnection, ids: tuple[str, ...]) -> None:
    known = set(await connection.scalars(select(api_keys.c.id).where(among(api_keys.c.id, ids))))
    if unknown := next((id for id in ids if id not in known), None):
        raise NotFound(f"There is no key {quoted(unknown)}. Nothing was confirmed.")


async def _clear_password(connection: AsyncConnection, account_id: str) -> None:
    for member_id in await connection.scalars(_members_of(account_id)):
        login = update(logins).filter_by(member_id=member_id)
        await connection.execute(login.values(password_hash=None))
        await sessions.end_all(connection, member_id)
        await recovery_log.note(connection, "password_changed", [member_id])


def _members_of(account_id: str) -> Select[str]:
    return select(signin.members.c.id).filter_by(account_id=account_id)
