"""Sends what is due. Each endpoint has a batch of its own, so a slow one delays only itself."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from piecework.server.background import Background
from piecework.server.clock import Clock
from piecework.server.store.database import Database, IgnoringOutage
from piecework.server.store.seals import Seals, Unreadable
from piecework.server.webhooks import outbox
from piecework.server.webhooks.endpoints import Audience
from piecework.server.webhooks.outbox import Claim, Try
from piecework_adapters.outbound import Outbound, OutboundError
from piecework_adapters.signing import signed_headers
from piecework_schemas import limits

RETRY_PERIOD = timedelta(days=1)

#: With a full batch each, these take under half of the connections that agents need too.
_ENDPOINTS_AT_ONCE = 250
_LONGEST_PAUSE_SECONDS = 3_600
_POLL_SECONDS = 1
_CLEAR_SECONDS = 600
_JSON = {"Content-Type": "application/json"}


class Sender:
    #: Makes it look for due notices now. It is there once it has started.
    wake: Callable[[], None]
    _background: Background

    def __init__(
        self,
        audience: Audience,
        database: Database,
        seals: Seals,
        outbound: Outbound,
        clock: Clock,
        retry_seconds: float,
    ) -> None:
        self._audience = audience
        self._database = database
        self._seals = seals
        self._outbound = outbound
        self._clock = clock
        self._retry_seconds = retry_seconds
        #: The endpoints to which this process has a batch on its way.
        self._busy: set[str] = set()

    def start(self, background: Background) -> None:
        self._background = background
        self.wake = background.every(_POLL_SECONDS, self._dispatch, name="Sender._dispatch")
        self._clear_soon = background.every(_CLEAR_SECONDS, self.clear, name="Sender.clear")

    async def clear(self) -> None:
        async with self._database.connection() as connection:
            if await outbox.clear_old(connection, self._clock.now()):
                self._clear_soon()

    async def _dispatch(self) -> None:
        if not self._audience or not (room := _ENDPOINTS_AT_ONCE - len(self._busy)):
            return
        async with self._database.connection() as connection:
            claimed = await outbox.claim(connection, self._clock.now(), self._busy, room)
        for webhook_id, claims in claimed.items():
            self._busy.add(webhook_id)
            self._background.spawn(self._deliver(webhook_id, claims))

    async def _deliver(self, webhook_id: str, claims: list[Claim]) -> None:
        try:
            with IgnoringOutage("Notices could not be recorded, and will be sent again"):
                tries = await asyncio.gather(*map(self._send, claims))
                async with self._database.connection() as connection:
                    await outbox.record(connection, list(zip(claims, tries, strict=True)))
        finally:
            self._busy.discard(webhook_id)
            self.wake()

    async def _send(self, claim: Claim) -> Try:
        try:
            url = self._seals.unseal(claim.url, claim.webhook_id).decode()
            secret = self._seals.unseal(claim.secret, claim.webhook_id).decode()
            signature = signed_headers(secret, claim.id, claim.body, self._clock.now())
            answer = await self._outbound.request(
                "POST",
                url,
                headers=_JSON | signature,
                body=claim.body,
                timeout_seconds=limits.NOTICE_SECONDS,
                max_bytes=limits.NOTICE_ANSWER_BYTES,
            )
        except (OutboundError, Unreadable) as fault:
            return self._failure(claim, None, str(fault))
        if 200 <= answer.status < 300:
            return Try("delivered", answer.status, None)
        return self._failure(claim, answer.status, f"The endpoint answered HTTP {answer.status}.")

    def _failure(self, claim: Claim, http_status: int | None, error: str) -> Try:
        due_at = self._clock.now() + pause_after(claim.tries, self._retry_seconds)
        if due_at > claim.created_at + RETRY_PERIOD:
            return Try("failed", http_status, error)
        return Try("pending", http_status, error, due_at)


def pause_after(tries: int, first_seconds: float) -> timedelta:
    doubled_seconds = first_seconds * 2 ** min(tries - 1, 64)
    return timedelta(seconds=max(first_seconds, min(doubled_seconds, _LONGEST_PAUSE_SECONDS)))
