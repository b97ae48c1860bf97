"""Grants and their tokens. A grant is a key with a budget, which only access tokens can use.

A refresh token is `FAMILY-NONCE`. The family is the key's own secret and never changes, so a token
that was replaced long ago is still recognised, and ends the grant. Each token is derived from the
one before, so a repeated refresh gets the same answer although only digests are stored.
"""

import hmac
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import keys
from piecework.server.accounts.authentication import app_in, digest, is_live_key, new_secret
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.passwords import count_try
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.oauth import access_tokens, oauth_grants
from piecework.server.jobs import BackgroundJobs
from piecework.server.oauth import clients
from piecework.server.oauth.authorization import AuthorizationRequest
from piecework_schemas import limits
from piecework_schemas.accounts import Budget, ConnectedApp, KeyRequest

log = logging.getLogger(__name__)

_CODE_LIFETIME = timedelta(minutes=5)
_ACCESS_LIFETIME = timedelta(hours=1)
_REFRESH_LIFETIME = timedelta(days=90)
#: A host may lose an answer, or refresh from several workers at once. So a replaced refresh token
#: is accepted for this long after the last rotation, if it is at most so many rotations behind.
_RETRY_WINDOW = timedelta(seconds=60)
_RETRY_ROTATIONS = 3
_CLEAR_SECONDS = 60


class Grant(Struct, frozen=True):
    key_id: str
    client_id: str
    code_challenge: str
    redirect_uri: str
    resource: str


class Tokens(Struct, frozen=True):
    access: str
    refresh: str
    expires_in_seconds: int


@dataclass(frozen=True)
class OAuthGrants:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    api_keys: keys.ApiKeys
    secret: bytes

    def start(self, background: BackgroundJobs) -> None:
        background.every(_CLEAR_SECONDS, self.clear_expired, name="OAuthGrants.clear_expired")

    async def approve(self, caller: Caller, asked: AuthorizationRequest, budget: Budget) -> str:
        """Records the account's consent, and returns the authorization code."""
        client, now = asked.client, self.clock.now()
        app = ConnectedApp(client.id, asked.callback.destination, asked.resource)
        request, code = KeyRequest(client.name, ("buy",), budget), new_secret()
        async with self.api_keys.creating(caller, request, app) as (connection, key):
            await clients.note_approval(connection, client.id, now)
            await connection.execute(
                insert(oauth_grants).values(
                    key_id=key.id,
                    client_id=client.id,
                    code_digest=digest(code),
                    code_challenge=asked.code_challenge,
                    redirect_uri=asked.callback.uri,
                    expires_at=now + _CODE_LIFETIME,
                )
            )
        return code

    async def with_code(self, code: str) -> Grant | None:
        return await self._find(oauth_grants.c.code_digest == digest(code))

    async def with_refresh_token(self, token: str) -> Grant | None:
        return await self._find(api_keys.c.digest == digest(_family_of(token)))

    async def with_access_token(self, token: str) -> Grant | None:
        holder = select(access_tokens.c.key_id).filter_by(digest=digest(token))
        return await self._find(api_keys.c.id == holder.scalar_subquery())

    async def exchange_code(self, grant: Grant) -> Tokens | None:
        """A second exchange means that the code was stolen, so it ends the grant."""
        async with self.database.transaction() as connection:
            if not (await _locked(connection, grant)).refresh_digest:
                family = new_secret()
                own = update(api_keys).filter_by(id=grant.key_id)
                await connection.execute(own.values(digest=digest(family)))
                return await self._issue(connection, grant, self._successor(family))
        await self._revoke_stolen(grant, "authorization code")
        return None

    async def refresh(self, grant: Grant, token: str) -> Tokens | None:
        """Rotates the refresh token. The reuse of an old one ends the grant."""
        async with self.database.transaction() as connection:
            row, now = await _locked(connection, grant), self.clock.now()
            if digest(token) == row.refresh_digest:
                await count_try(connection, f"refresh {grant.key_id}", limits.OAUTH_REFRESHES, now)
                return await self._issue(connection, grant, self._successor(token))
        if row.refreshed_at and now < row.refreshed_at + _RETRY_WINDOW:
            for later in self._successors(token):
                if digest(later) == row.refresh_digest:
                    return self._tokens(later, row.refreshed_at + _ACCESS_LIFETIME - now)
        await self._revoke_stolen(grant, "refresh token")
        return None

    async def revoke(self, *key_ids: str) -> None:
        async with self.cache.change() as change:
            await keys.revoke_all(change, list(key_ids), self.clock.now())

    async def clear_expired(self) -> None:
        """Ends the grants that were never taken up or have fallen out of use."""
        now, grant, key = self.clock.now(), oauth_grants.c, api_keys.c
        due = select(key.id).where(grant.key_id == key.id, grant.expires_at <= now)
        async with self.database.connection() as connection:
            expired = list(await connection.scalars(due.where(key.revoked_at.is_(None))))
            ended = grant.key_id.in_(due.where(key.revoked_at.is_not(None)).correlate(None))
            await connection.execute(delete(oauth_grants).where(ended))
            await connection.execute(delete(access_tokens).where(access_tokens.c.expires_at <= now))
            await clients.clear_expired(connection, now)
        if expired:
            await self.revoke(*expired)

    async def _find(self, matches: ColumnElement[bool]) -> Grant | None:
        now = self.clock.now()
        query = select(oauth_grants, api_keys.c.app).join_from(oauth_grants, api_keys)
        live = query.where(matches, is_live_key(now), oauth_grants.c.expires_at > now)
        async with self.database.connection() as connection:
            row = (await connection.execute(live)).first()
        if not (row and (app := app_in(row))):
            return None
        return Grant(row.key_id, row.client_id, row.code_challenge, row.redirect_uri, app.resource)

    async def _issue(self, connection: AsyncConnection, grant: Grant, refresh: str) -> Tokens:
        tokens, now = self._tokens(refresh, _ACCESS_LIFETIME), self.clock.now()
        await connection.execute(
            update(oauth_grants)
            .filter_by(key_id=grant.key_id)
            .values(
                refresh_digest=digest(refresh), refreshed_at=now, expires_at=now + _REFRESH_LIFETIME
            )
        )
        await connection.execute(
            insert(access_tokens).values(
                digest=digest(tokens.access), key_id=grant.key_id, expires_at=now + _ACCESS_LIFETIME
            )
        )
        return tokens

    def _tokens(self, refresh: str, lifetime: timedelta) -> Tokens:
        access = f"pw_app_{self._derived('access', refresh)}"
        return Tokens(access, refresh, int(lifetime.total_seconds()))

    def _successor(self, token: str) -> str:
        return f"{_family_of(token)}-{self._derived('refresh', token)}"

    def _successors(self, token: str) -> Iterator[str]:
        for _ in range(_RETRY_ROTATIONS):
            yield (token := self._successor(token))

    def _derived(self, purpose: str, token: str) -> str:
        return hmac.digest(
            self.secret, f"oauth {purpose} ".encode() + digest(token), "sha256"
        ).hex()

    async def _revoke_stolen(self, grant: Grant, what: str) -> None:
        log.warning("The app of %s is disconnected, as its %s was used twice", grant.key_id, what)
        await self.revoke(grant.key_id)


def _family_of(refresh_token: str) -> str:
    return refresh_token.partition("-")[0]


async def _locked(connection: AsyncConnection, grant: Grant) -> Row[*tuple[Any, ...]]:
    query = select(oauth_grants).filter_by(key_id=grant.key_id).with_for_update()
    return (await connection.execute(query)).one()
