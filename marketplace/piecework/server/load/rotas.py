"""Waiters who are woken a party at a time, so that one party's thousands delay another little."""

import asyncio
from collections import OrderedDict, deque


class Rota:
    def __init__(self) -> None:
        self._queues: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def join(self, party: str) -> asyncio.Future[None]:
        turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault(party, deque()).append(turn)
        return turn

    def wake(self, count: int) -> None:
        while self._queues and count:
            party, queue = self._queues.popitem(last=False)
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                count -= 1
            if queue:
                self._queues[party] = queue

    def wake_all(self) -> None:
        self.wake(sum(map(len, self._queues.values())))

    def drop_the_gone(self) -> None:
        """All wait about as long, so those that have given up are at the front."""
        for party, queue in list(self._queues.items()):
            while queue and queue[0].done():
                queue.popleft()
            if not queue:
                del self._queues[party]
