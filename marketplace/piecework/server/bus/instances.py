"""The registry of agent instances: liveness from heartbeats, capacity and load balancing."""

import asyncio
from collections.abc import Callable, Iterator

from piecework.server.bus.subjects import Address
from piecework.server.clock import Clock
from piecework.server.fair_queue import RoundRobinQueue
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits, listings
from piecework_schemas.messages import Heartbeat

#: Other servers also send work to an instance, so one that says "busy" is paused briefly.
_REST_SECONDS = 0.05
_TOO_FREQUENT_SECONDS = 0.01


class Instance:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.work_subject = address.work
        self.capacity = 0
        self.heard_at = 0.0
        self.is_paused = False
        #: This process's attempts on the instance. `elsewhere` counts other processes' attempts, as
        #: of the last heartbeat.
        self.attempts: set[str] = set()
        self.elsewhere = 0

    @property
    def load(self) -> int:
        return len(self.attempts) + self.elsewhere

    @property
    def has_room(self) -> bool:
        return len(self.attempts) < self.capacity and not self.is_paused


class Instances:
    def __init__(self, clock: Clock, heartbeat_seconds: float) -> None:
        self._clock = clock
        self._overdue_seconds = 2 * heartbeat_seconds
        self._by_version: dict[str, dict[Address, Instance]] = {}
        self._waiting: dict[str, RoundRobinQueue] = {}
        #: Attempts that wait for one particular instance, rather than for free capacity.
        self._waiting_for_named = RoundRobinQueue()
        #: Called when a version that could take no work has an instance that can.
        self.on_first_instance: Callable[[], object] = int

    def __iter__(self) -> Iterator[Instance]:
        return (instance for known in self._by_version.values() for instance in known.values())

    def record_heartbeat(self, address: Address, heartbeat: Heartbeat) -> Instance | None:
        known = self._by_version.setdefault(address.version_id, {})
        if address not in known and len(known) >= limits.INSTANCES_PER_LISTING:
            return None
        instance = known.get(address) or known.setdefault(address, Instance(address))
        if heartbeat.capacity and not instance.capacity:
            self.on_first_instance()
        instance.capacity = heartbeat.capacity
        instance.elsewhere = len(set(heartbeat.running) - instance.attempts)
        instance.heard_at = self._clock.running()
        self._offer(instance)
        return instance

    def was_just_heard(self, address: Address) -> bool:
        instance = self._by_version.get(address.version_id, {}).get(address)
        return (
            instance is not None
            and self._clock.running() - instance.heard_at < _TOO_FREQUENT_SECONDS
        )

    def forget(self, instance: Instance) -> None:
        known = self._by_version.get(instance.address.version_id, {})
        if known.get(instance.address) is instance:
            del known[instance.address]
        if not known:
            self._by_version.pop(instance.address.version_id, None)

    def is_overdue(self, instance: Instance) -> bool:
        """Whether it has missed heartbeats, though perhaps too few to be considered lost."""
        return self._clock.running() - instance.heard_at > self._overdue_seconds

    def capacity(self, version_id: str) -> Capacity:
        found = Capacity.ABSENT
        for instance in self._by_version.get(version_id, {}).values():
            if instance.has_room:
                return Capacity.FREE
            if instance.capacity:
                found = Capacity.BUSY
        return found

    def views(self, version_id: str, version: str) -> Iterator[listings.Instance]:
        """A version's instances, as their owner is shown them."""
        for instance in self._by_version.get(version_id, {}).values():
            yield listings.Instance(
                id=instance.address.instance_id,
                version=version,
                key_id=instance.address.key_id,
                status=self._status(instance),
                capacity=instance.capacity,
                running=instance.load,
                seconds_since_heartbeat=round(self._clock.running() - instance.heard_at, 3),
            )

    def named(self, version_id: str, instance_id: str) -> Instance | None:
        known = self._by_version.get(version_id, {}).values()
        return next((each for each in known if each.address.instance_id == instance_id), None)

    def take(self, version_id: str, attempt_id: str, only: str | None) -> Instance | None:
        """Assigns the attempt to the least loaded instance that has free capacity.

        The instance named by `only` already has the step, so it needs no capacity.
        """
        if only:
            named = self.named(version_id, only)
            fit = [named] if named and not named.is_paused else []
        else:
            fit = [each for each in self._by_version.get(version_id, {}).values() if each.has_room]
        if not fit:
            return None
        instance = min(fit, key=self._sort_key) if len(fit) > 1 else fit[0]
        instance.attempts.add(attempt_id)
        return instance

    def next_turn(
        self, version_id: str, customer_id: str = "", only: str | None = None
    ) -> asyncio.Future[None]:
        """Completes when `take` is worth retrying. Customers are woken round-robin."""
        queue = (
            self._waiting_for_named
            if only
            else self._waiting.setdefault(version_id, RoundRobinQueue())
        )
        return queue.join(customer_id)

    def release(self, instance: Instance, attempt_id: str) -> None:
        instance.attempts.discard(attempt_id)
        if self._waiting:
            self._offer(instance, places=1)

    def pause(self, instance: Instance) -> None:
        if not instance.is_paused:
            instance.is_paused = True
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._resume, instance)

    def wake_waiters(self) -> None:
        """Wakes waiting attempts, unless all the instances that they could use are full."""
        self._waiting_for_named.wake_all()
        for version_id, queue in list(self._waiting.items()):
            if self.capacity(version_id) is Capacity.BUSY:
                queue.drop_expired()
            else:
                queue.wake_all()
            if not queue:
                del self._waiting[version_id]

    def _resume(self, instance: Instance) -> None:
        instance.is_paused = False
        self._waiting_for_named.wake_all()
        self._offer(instance)

    def _offer(self, instance: Instance, places: int | None = None) -> None:
        if instance.has_room and (queue := self._waiting.get(instance.address.version_id)):
            queue.wake(places or instance.capacity - len(instance.attempts))

    def _sort_key(self, instance: Instance) -> tuple[bool, float]:
        return self.is_overdue(instance), instance.load / instance.capacity

    def _status(self, instance: Instance) -> listings.InstanceStatus:
        if self.is_overdue(instance):
            return "silent"
        if not instance.capacity:
            return "draining"
        return "ready" if instance.load < instance.capacity else "full"
