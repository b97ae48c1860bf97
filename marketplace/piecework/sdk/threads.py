"""Running a seller's plain function beside the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial


async def outcome_of(function: Callable[..., object], /, *args: object, **named: object) -> object:
    """What an `async def` returns, or what a plain `def` returns in a thread."""
    call = partial(function, *args, **named)
    value = call() if inspect.iscoroutinefunction(function) else await _in_thread(call)
    # A plain decorator around an `async def` hides that it is one.
    return await value if inspect.isawaitable(value) else value


def _in_thread(call: Callable[[], object]) -> asyncio.Future[object]:
    """Unlike an executor's, a daemon thread that never returns cannot keep the process alive."""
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
