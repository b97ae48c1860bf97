"""Adding, listing and deleting webhook endpoints, and each process's copy of who listens."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import keys
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.db import recovery_log
from piecework.server.db.encryption import Cipher
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.webhooks import webhooks
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_adapters.net.signing import new_secret
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.webhooks import NewWebhook, Webhook, WebhookRequest


class Subscribers:
    """The mirror's ids for the kind `webhook` are those of the accounts."""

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


def check(caller: Caller, request: WebhookRequest, outbound: Outbound) -> None:
    caller.require("manage")
    # A notice shows what only a key that may read could ask for.
    caller.require("read")
    if "undo.failed" in (request.events or ()) and not caller.operator:
        raise Forbidden('events: only the operator is told of "undo.failed". Leave it out.')
    try:
        outbound.check_url(request.url)
    except AddressRefused as refusal:
        raise InvalidRequest(f"url: {refusal}") from None


async def add(
    change: Change, cipher: Cipher, caller: Caller, request: WebhookRequest, now: datetime
) -> NewWebhook:
    """`request` has passed `check`."""
    count = await change.connection.execute(select(func.count()).where(_of(caller)))
    if count.scalar_one() >= limits.WEBHOOKS_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.WEBHOOKS_PER_ACCOUNT} webhooks. Delete one first."
        )
    events = request.events and tuple(dict.fromkeys(request.events))
    webhook = NewWebhook(new_id("webhook", now), request.url, events, now, new_secret())
    row = insert(webhooks).values(
        id=webhook.id,
        account_id=caller.account_id,
        url=cipher.encrypt(webhook.url.encode(), webhook.id),
        events=events,
        secret=cipher.encrypt(webhook.secret.encode(), webhook.id),
        made_by=await keys.maker_for(change, caller),
        created_at=now,
    )
    await change.connection.execute(row)
    await change.touch("webhook", caller.account_id)
    return webhook


async def page(
    connection: AsyncConnection, cipher: Cipher, caller: Caller, window: PageRequest
) -> Page[Webhook]:
    caller.require("read")

    def view(row: Row[*tuple[Any, ...]]) -> Webhook:
        url = cipher.decrypt(row.url, row.id).decode()
        return Webhook(row.id, url, row.events and tuple(row.events), row.created_at)

    own = select(webhooks).where(_of(caller))
    return await newest_first(connection, own, webhooks.c.id, window, view)


async def remove(change: Change, caller: Caller, webhook_id: str) -> None:
    caller.require("manage")
    await require_own(change.connection, caller, webhook_id)
    await recovery_log.delete_for_good(change.connection, delete(webhooks).filter_by(id=webhook_id))
    await change.touch("webhook", caller.account_id)


async def require_own(connection: AsyncConnection, caller: Caller, webhook_id: str) -> None:
    own = select(webhooks.c.id).where(webhooks.c.id == webhook_id, _of(caller))
    if not await connection.scalar(own):
        raise NotFound(f"This account has no webhook {quoted(webhook_id)}.")


def _of(caller: Caller) -> ColumnElement[bool]:
    return webhooks.c.account_id == caller.account_id
