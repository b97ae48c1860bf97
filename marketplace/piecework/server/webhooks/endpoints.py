"""Webhook endpoints: adding, listing and deleting them, and the in-memory list of subscribers."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import keys
from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.encryption import Cipher
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.webhooks import deliveries, webhooks
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_adapters.net.signing import new_secret
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest


class Endpoints:
    def __init__(
        self,
        database: Database,
        cipher: Cipher,
        cache: ReplicatedCache,
        outbound: Outbound,
        clock: Clock,
    ) -> None:
        self._database = database
        self._cipher = cipher
        self._cache = cache
        self._outbound = outbound
        self._clock = clock

    async def add(self, caller: Caller, request: WebhookRequest) -> NewWebhook:
        self._check(caller, request)
        async with self._cache.change() as change:
            count = await change.connection.execute(select(func.count()).where(_of(caller)))
            if count.scalar_one() >= limits.WEBHOOKS_PER_ACCOUNT:
                raise TooLarge(
                    f"An account may have {limits.WEBHOOKS_PER_ACCOUNT} webhooks. Delete one first."
                )
            events, now = request.events and tuple(dict.fromkeys(request.events)), self._clock.now()
            webhook = NewWebhook(new_id("webhook", now), request.url, events, now, new_secret())
            row = insert(webhooks).values(
                id=webhook.id,
                account_id=caller.account_id,
                url=self._cipher.encrypt(webhook.url.encode(), webhook.id),
                events=events,
                secret=self._cipher.encrypt(webhook.secret.encode(), webhook.id),
                member_id=caller.member_id,
                made_by=await keys.maker_for(change, caller),
                created_at=now,
            )
            await change.connection.execute(row)
            await change.touch("webhook", caller.account_id)
        return webhook

    async def page(self, caller: Caller, window: PageRequest) -> Page[Webhook]:
        caller.require("read")
        own = select(webhooks).where(_of(caller))
        async with self._database.connection() as connection:
            return await newest_first(connection, own, webhooks.c.id, window, self._view)

    async def deliveries(
        self, caller: Caller, webhook_id: str, window: PageRequest
    ) -> Page[Delivery]:
        caller.require("read")
        shown = ("id", "event", "status", "tries", "http_status", "error", "created_at", "due_at")
        query = select(*deliveries.c[shown]).where(deliveries.c.webhook_id == webhook_id)
        async with self._database.connection() as connection:
            await _require_own(connection, caller, webhook_id)
            return await newest_first(
                connection, query, deliveries.c.id, window, lambda row: Delivery(*row)
            )

    async def remove(self, caller: Caller, webhook_id: str) -> None:
        caller.require("manage")
        async with self._cache.change() as change:
            await _require_own(change.connection, caller, webhook_id)
            deletion = delete(webhooks).filter_by(id=webhook_id)
            await recovery_log.delete_for_good(change.connection, deletion)
            await change.touch("webhook", caller.account_id)
        # Deleted afterwards, because the backlog may be long and a change blocks all other changes.
        async with self._database.connection() as connection:
            await connection.execute(delete(deliveries).filter_by(webhook_id=webhook_id))

    def _check(self, caller: Caller, request: WebhookRequest) -> None:
        caller.require("manage")
        # Notices contain data that needs the "read" scope in the API.
        caller.require("read")
        if "undo.failed" in (request.events or ()) and not caller.operator:
            raise Forbidden('events: only the operator is told of "undo.failed". Leave it out.')
        try:
            self._outbound.check_url(request.url)
        except AddressRefused as refusal:
            raise InvalidRequest(f"url: {refusal}") from None

    def _view(self, row: Row[*tuple[Any, ...]]) -> Webhook:
        url = self._cipher.decrypt(row.url, row.id).decode()
        return Webhook(row.id, url, row.events and tuple(row.events), row.created_at)


class Subscribers:
    """Which endpoints listen for which events. The cache's ids for `webhook` are account ids."""

    def __init__(self, cache: ReplicatedCache) -> None:
        #: By account, the events of each of its endpoints.
        self._events: dict[str, dict[str, list[str] | None]] = {}
        cache.follow("webhook", self._reload)

    def __bool__(self) -> bool:
        return bool(self._events)

    def of(self, account_id: str, event: str) -> list[str]:
        """The ids of the account's endpoints that listen for this."""
        if not (endpoints := self._events.get(account_id)):
            return []
        return [id for id, events in endpoints.items() if events is None or event in events]

    async def _reload(self, connection: AsyncConnection, ids: Collection[str] | None) -> None:
        query = select(webhooks.c.account_id, webhooks.c.id, webhooks.c.events)
        rows = await connection.execute(
            query if ids is None else query.where(webhooks.c.account_id.in_(ids))
        )
        for account_id in ids or ():
            self._events.pop(account_id, None)
        for row in rows:
            self._events.setdefault(row.account_id, {})[row.id] = row.events


async def _require_own(connection: AsyncConnection, caller: Caller, webhook_id: str) -> None:
    own = select(webhooks.c.id).where(webhooks.c.id == webhook_id, _of(caller))
    if not await connection.scalar(own):
        raise NotFound(f"This account has no webhook {quoted(webhook_id)}.")


def _of(caller: Caller) -> ColumnElement[bool]:
    return webhooks.c.account_id == caller.account_id
