"""Delegation: the caller that background work acts as, after the request that began it."""

from dataclasses import dataclass

from msgspec.structs import replace

from piecework.server.accounts.authentication import Authenticator
from piecework.server.accounts.callers import Caller, member_behind


@dataclass(frozen=True)
class Delegates:
    authenticator: Authenticator

    async def caller(
        self, account_id: str, key_id: str, source_key_id: str | None = None
    ) -> Caller | None:
        """The caller that had these ids, with today's rights. None once it could not sign in."""
        if source_key_id and not await self.authenticator.is_live(source_key_id):
            return None
        if not (member_id := member_behind(account_id, key_id)):
            return await self.authenticator.caller_with(key_id)
        member = await self.authenticator.member(member_id)
        return member and replace(member, source_key_id=source_key_id)
