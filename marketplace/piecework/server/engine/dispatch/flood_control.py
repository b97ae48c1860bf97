"""Flood control: a token-bucket rate limit on the NATS messages of each account's agents.

Dropping a flood on arrival is not enough, because other agents' messages queue behind it on the
connection. So each API key has subscriptions of its own, and a flooder's are cancelled for a while.
NATS then discards the flood.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Literal, get_args

from nats.aio.subscription import Subscription
from sqlalchemy import Column, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.sdk.agent.nats_connection import NATS_ERRORS, PreserveCancellation
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.bus import subjects
from piecework.server.bus.connection import Bus
from piecework.server.bus.subjects import HIRE, Address
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import loop_seconds
from piecework.server.db.database import among
from piecework.server.db.tables.market import accounts, api_keys
from piecework.server.jobs import BackgroundJobs
from piecework_schemas import limits
from piecework_schemas.messages import STREAM_SUFFIX

log = logging.getLogger(__name__)

Kind = Literal["heartbeats", "results", "hires", "updates"]
#: A key's id, and one kind of its instances' messages.
_Channel = tuple[str, Kind]

_SUFFIXES = {"hires": HIRE, "updates": STREAM_SUFFIX}
_BURST = 5 * limits.AGENT_MESSAGES_PER_SECOND
#: An agent repeats a result or a hire until it is answered, so a useful one pays for some repeats.
_FREE_REPEATS = 4
_MOST_EARNED = 10 * _BURST
_FIRST_MUTE_SECONDS = 2
_LONGEST_MUTE_SECONDS = 60
#: An account that floods on this many channels is muted on all, so more keys gain it nothing.
_MOST_MUTED_CHANNELS = 4
_CHECK_SECONDS = 0.5


class _Allowance:
    """One account's token bucket."""

    def __init__(self, account_name: str) -> None:
        self.account_name = account_name
        self.muted: set[_Channel] = set()
        self.muted_until = float("-inf")
        self.mute_seconds = 0
        self._tokens: float = _BURST
        self._refilled_at = loop_seconds()

    def spend(self, cost: float) -> bool:
        """The last message may overdraw the bucket, so that one of any size can get through."""
        now = loop_seconds()
        if self._tokens < _BURST:
            refill = (now - self._refilled_at) * limits.AGENT_MESSAGES_PER_SECOND
            self._tokens = min(_BURST, self._tokens + refill)
        self._refilled_at = now
        if self._tokens < 1:
            return False
        self._tokens = max(self._tokens - cost, -limits.AGENT_MESSAGES_PER_SECOND)
        return True

    def earn(self, tokens: int) -> None:
        self._tokens = min(_MOST_EARNED, self._tokens + tokens)

    def mute(self, channel: _Channel) -> None:
        """Each flood that soon follows another is muted for twice as long."""
        if not self.muted:
            now = loop_seconds()
            earlier = self.mute_seconds if now < self.muted_until + _LONGEST_MUTE_SECONDS else 0
            self.mute_seconds = min(2 * earlier or _FIRST_MUTE_SECONDS, _LONGEST_MUTE_SECONDS)
            self.muted_until = now + self.mute_seconds
        self.muted.add(channel)
        if len(self.muted) == _MOST_MUTED_CHANNELS:
            self.mute_seconds = _LONGEST_MUTE_SECONDS
            self.muted_until = loop_seconds() + self.mute_seconds

    def is_muted(self, channel: _Channel) -> bool:
        return channel in self.muted or len(self.muted) >= _MOST_MUTED_CHANNELS


class FloodControl:
    """Listens to the keys that have been given NATS credentials, for as long as they are valid."""

    def __init__(self, bus: Bus, cache: ReplicatedCache, process_id: str) -> None:
        self._bus = bus
        self._cache = cache
        self._process_id = process_id
        self._account_of = {OPERATOR.key_id: OPERATOR.account_id}
        self._allowances = {OPERATOR.account_id: _Allowance(OPERATOR.account_name)}
        self._flooders: set[str] = set()
        self._subscriptions: dict[_Channel, Subscription] = {}
        #: The keys whose subscriptions may have to change.
        self._changed = {OPERATOR.key_id}
        self._update_soon: Callable[[], None] = lambda: None
        cache.follow("key", partial(self._reload, api_keys.c.id))
        cache.follow("account", partial(self._reload, api_keys.c.account_id))

    async def start(self, background: BackgroundJobs) -> None:
        await self._update_subscriptions()
        self._update_soon = background.every(
            _CHECK_SECONDS, self._update_subscriptions, name="Senders._update_subscriptions"
        )

    async def register(self, key_id: str) -> None:
        """Has every process listen to the instances of this key."""
        if key_id not in self._account_of:
            async with self._cache.change() as change:
                serving = update(api_keys).where(api_keys.c.id == key_id).values(serves_agents=True)
                await change.connection.execute(serving)
                await change.touch("key", key_id)

    def is_live(self, key_id: str) -> bool:
        return key_id in self._account_of

    def admit(self, address: Address, kind: Kind, cost: float) -> bool:
        """Whether the message is within its account's rate. If not, its channel is muted."""
        if not (account_id := self._account_of.get(address.key_id)):
            return False
        allowance, channel = self._allowances[account_id], (address.key_id, kind)
        if allowance.is_muted(channel):
            return False
        if allowance.spend(cost):
            return True
        allowance.mute(channel)
        self._flooders.add(account_id)
        self._change(self._keys_of({account_id}))
        log.warning(
            "The account %s floods NATS with %s, from %s of the key %s. They are ignored for %d s.",
            *(allowance.account_name, kind, address.instance_id, address.key_id),
            allowance.mute_seconds,
        )
        return False

    def reward(self, key_id: str, cost: int) -> None:
        """Credits tokens for a useful message, so that real work is never rate-limited."""
        if account_id := self._account_of.get(key_id):
            self._allowances[account_id].earn((1 + _FREE_REPEATS) * cost)

    async def _update_subscriptions(self) -> None:
        now = loop_seconds()
        if served := {id for id in self._flooders if self._allowances[id].muted_until <= now}:
            for account_id in served:
                self._allowances[account_id].muted.clear()
            self._flooders -= served
            self._changed.update(self._keys_of(served))
        while self._changed:
            key_id = self._changed.pop()
            for kind in get_args(Kind):
                with suppress(*NATS_ERRORS), PreserveCancellation():
                    await self._update((key_id, kind))

    async def _update(self, channel: _Channel) -> None:
        key_id, kind = channel
        account_id = self._account_of.get(key_id)
        if not account_id or self._allowances[account_id].is_muted(channel):
            if subscription := self._subscriptions.pop(channel, None):
                await subscription.unsubscribe()
        elif channel not in self._subscriptions:
            self._subscriptions[channel] = await self._bus.client.subscribe(self._subject(channel))
            if kind == "heartbeats":
                await self._bus.publish(subjects.roll_call(self._bus.deployment_id, key_id), b"")

    def _subject(self, channel: _Channel) -> str:
        key_id, kind = channel
        instances = Address("*", key_id, "*")
        if kind == "heartbeats":
            return instances.heartbeat
        return instances.result(self._process_id, "*") + _SUFFIXES.get(kind, "")

    def _keys_of(self, account_ids: Collection[str]) -> list[str]:
        return [key_id for key_id, owner in self._account_of.items() if owner in account_ids]

    def _change(self, key_ids: Collection[str]) -> None:
        self._changed.update(key_ids)
        self._update_soon()

    async def _reload(
        self, by: Column[str], connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        is_valid = api_keys.c.revoked_at.is_(None) & accounts.c.suspension.is_(None)
        query = select(api_keys.c.id, api_keys.c.account_id, accounts.c.name, is_valid)
        wanted = true() if ids is None else among(by, ids)
        rows = await connection.execute(
            query.join_from(api_keys, accounts).where(api_keys.c.serves_agents, wanted)
        )
        for key_id, account_id, account_name, valid in rows:
            if valid:
                self._account_of[key_id] = account_id
                self._allowances.setdefault(account_id, _Allowance(account_name))
            else:
                self._account_of.pop(key_id, None)
            self._change([key_id])
