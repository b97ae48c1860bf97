"""nats-py swallows a cancellation that arrives while it flushes, drains or closes."""

import asyncio


class KeptCancellation:
    """Around a call into nats-py, raises again any cancellation that the call swallowed."""

    def __enter__(self) -> None:
        self._task = asyncio.current_task()
        self._before = self._task.cancelling() if self._task else 0

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_cancelled = self._task and self._task.cancelling() > self._before
        if is_cancelled and kind is not asyncio.CancelledError:
            raise asyncio.CancelledError
