"""Delegation: the caller that background work acts as, after the request that began it."""

from dataclasses import dataclass

from sqlalchemy import select

from piecework.server.accounts.authentication import ACCOUNT_COLUMNS, Authenticator, caller_of
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.sessions import WEB_KEY_ID
from piecework.server.db.database import Database
from piecework.server.db.tables.market import accounts


@dataclass(frozen=True)
class Delegates:
    database: Database
    authenticator: Authenticator

    async def caller(
        self, account_id: str, key_id: str, source_key_id: str | None = None
    ) -> Caller | None:
        """The caller that had these ids, with today's rights. None once it could not sign in."""
        if source_key_id and not await self.authenticator.is_live(source_key_id):
            return None
        if key_id != WEB_KEY_ID:
            return await self.authenticator.caller_with(key_id)
        query = select(*ACCOUNT_COLUMNS).where(accounts.c.id == account_id)
        async with self.database.connection() as connection:
            account = (await connection.execute(query)).one()
        return None if account.suspension else caller_of(account, WEB_KEY_ID, source_key_id)
