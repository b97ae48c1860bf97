"""asyncio helpers: racing awaitables, polling a condition, and running a function in a thread."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial

_POLL_SECONDS = 0.02


async def race(*awaitables: Awaitable[object]) -> None:
    """Wait until one ends, and cancel the others. Its error is raised as it is, not in a group."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def wait_until(condition: Callable[[], bool], timeout_seconds: float) -> None:
    """Wait until the condition holds or the time is up. A timeout is not an error."""
    for _ in range(int(timeout_seconds / _POLL_SECONDS)):
        if condition():
            return
        await asyncio.sleep(_POLL_SECONDS)


async def call_sync_or_async(
    function: Callable[..., object], /, *args: object, **named: object
) -> object:
    """Await an `async def`, or run a plain `def` in a thread."""
    call = partial(function, *args, **named)
    value = call() if inspect.iscoroutinefunction(function) else await _in_thread(call)
    # A plain decorator around an `async def` hides that it is one.
    return await value if inspect.isawaitable(value) else value


def _in_thread(call: Callable[[], object]) -> asyncio.Future[object]:
    """Use a daemon thread: an executor's thread that never returns keeps the process alive."""
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except StopIteration as error:  # An asyncio future refuses this one, and would hang.
            outcome.set_exception(RuntimeError(f"the handler raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return asyncio.wrap_future(outcome)
