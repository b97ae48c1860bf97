"""The server's entry point: listening, start-up, graceful shutdown and worker processes.

Run as a module, it is an additional worker on the first worker's socket.
"""

import asyncio
import errno
import logging
import os
import resource
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from random import Random
from typing import Any

import uvicorn
from litestar import Request, Response

from piecework.sdk.agent.concurrency import race
from piecework.server.admission.connections import HttpConnection
from piecework.server.app import all_routes, create_app
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.connections import DatabaseAway
from piecework.server.db.database import is_outage, report_loop_error, require_primary
from piecework.server.http.problems import response_to
from piecework.server.lifecycle import open_marketplace
from piecework.server.marketplace import Marketplace
from piecework.server.monitoring.worker_group import SOLE_WORKER, WorkerSlot
from piecework.server.processes import children, die_with_parent, freeze_heap, run_until_signalled
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import start_logging
from piecework_routing.ranking.results import Capacity
from piecework_schemas.errors import Conflict, TryLater

log = logging.getLogger(__spec__.name)

_BACKLOG = 4096
#: libuv accepts one connection per descriptor in each loop iteration, and those are long under
#: load. So the listener is duplicated this many times.
_ACCEPTS_AT_ONCE = 32
#: Longer than clients keep an idle connection, so that they never reuse one as it closes.
_KEEP_ALIVE_SECONDS = 75
_LAST_ANSWERS_SECONDS = 3
_ROLL_CALL_SECONDS = 1
_RETRY_SECONDS, _REMINDER_SECONDS = 0.5, 30
_NETWORK_ERRORS = (ConnectionError, TimeoutError)


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, because it has more to stop than this server."""
        yield


class _Server(_Uvicorn):
    def __init__(self, market: Marketplace) -> None:
        super().__init__(_config(market))
        self._market = market

    async def on_tick(self, counter: int) -> bool:
        """Returns True to stop accepting requests."""
        return await super().on_tick(counter) or self._market.runner.is_draining


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while attempting")[0]
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise Conflict(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with {flag}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return shared_listener(listener.detach())


def shared_listener(descriptor: int) -> socket.socket:
    """Every copy of a socket shares one mode, which `dup` sets to that of the copied object.

    If one worker made it blocking, the others' event loops would hang in `accept`.
    """
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(False)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(
    settings: Settings,
    listener: socket.socket,
    clock: Clock | None = None,
    random: Random | None = None,
    *,
    is_open: bool = True,
    slot: WorkerSlot = SOLE_WORKER,
) -> AsyncIterator[Marketplace]:
    _allow_many_connections()
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    all_routes()  # Built now, as it would hold up the loop while a lease runs.
    clock, random = clock or Clock(), random or Random()
    async with open_marketplace(settings, clock, random, url_of(listener)) as market:
        await market.monitor.workers.join(slot)
        server = _Server(market)
        await _await_roll_call(market)
        market.is_open = is_open
        copies = [listener.dup() for _ in range(_ACCEPTS_AT_ONCE - 1)]
        served = asyncio.create_task(server.serve([listener, *copies]))
        try:
            yield market
        finally:
            await market.drain()
            await served


async def _await_roll_call(market: Marketplace) -> None:
    """Waits for agents to answer the roll call. An earlier order would find no instance."""
    versions = [each for each in market.catalog.all() if each.manifest.is_over_nats]
    if any(market.availability.room_of(each) is Capacity.ABSENT for each in versions):
        await asyncio.sleep(_ROLL_CALL_SECONDS)


async def keep_serving(
    settings: Settings,
    listener: socket.socket,
    slot: WorkerSlot,
    stop: asyncio.Event,
    beside: Callable[[Marketplace], AbstractAsyncContextManager[None]],
) -> None:
    """Serves until `stop`, whenever the database is there. `beside` runs while it does."""
    while not stop.is_set():
        async with AsyncExitStack() as stack:
            try:
                await require_primary(settings.database_url)
                own = stack.enter_context(listener.dup())
                market = await stack.enter_async_context(serving(settings, own, slot=slot))
            except Exception as error:
                if not _is_databases_absence(error):
                    raise
                await race(stop.wait(), _await_database(settings, listener))
                continue
            await stack.enter_async_context(beside(market))
            await freeze_heap()
            await race(stop.wait(), market.cache.is_ahead.wait())
            if stop.is_set():
                log.info("Stopping. Tasks have up to %g s to finish.", settings.drain_seconds)
                listener.close()
            else:
                log.warning("The database has lost commits, so the server starts afresh.")


def _is_databases_absence(error: Exception) -> bool:
    is_about_files = isinstance(error, OSError) and not isinstance(error, _NETWORK_ERRORS)
    return isinstance(error, DatabaseAway) or (is_outage(error) and not is_about_files)


async def _await_database(settings: Settings, listener: socket.socket) -> None:
    """Meanwhile the port answers, so that probes and customers are not left hanging."""
    config = uvicorn.Config(
        _answer_while_waiting, ws="none", lifespan="off", log_config=None, access_log=False
    )
    server, say_again_at = _Uvicorn(config), 0.0
    served = asyncio.create_task(server.serve([listener.dup()]))
    try:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                return await require_primary(settings.database_url)
            except DatabaseAway as away:
                if loop_seconds() >= say_again_at:
                    log.warning("Waiting for the database. %s", away.detail)
                    say_again_at = loop_seconds() + _REMINDER_SECONDS
    finally:
        server.should_exit = True
        await served


async def _answer_while_waiting(scope: Any, receive: Any, send: Any) -> None:
    waiting = TryLater("The marketplace is waiting for its database. Try again shortly.")
    is_probe = scope["path"] == "/livez"
    response = Response({"status": "ok"}) if is_probe else response_to(waiting)
    await response.to_asgi_response(None, Request(scope))(scope, receive, send)


def _config(market: Marketplace) -> uvicorn.Config:
    return uvicorn.Config(
        create_app(market),
        http=HttpConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=bool(market.settings.trusted_proxies),
        forwarded_allow_ips=market.settings.trusted_proxies,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(market.settings.drain_seconds) + _LAST_ANSWERS_SECONDS,
    )


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@asynccontextmanager
async def extra_workers(first: Marketplace, listener: socket.socket) -> AsyncIterator[None]:
    """Runs the other workers. On exit they all drain at the same time as the first."""
    settings, (group_id, size, _) = first.settings, first.monitor.workers.slot
    environment, share, group = settings.to_environment(), [listener.fileno()], [group_id, size]
    async with children(
        __spec__.name, size - 1, environment, share, group, settings.drain_seconds
    ) as stop:
        yield
        stop()
        await first.drain()


async def _work(stop: asyncio.Event) -> None:
    descriptor, group_id, group_size, number = sys.argv[1:]
    listener = shared_listener(int(descriptor))
    slot = WorkerSlot(group_id, int(group_size), int(number))
    start_logging(settings := Settings.from_environment(os.environ))
    await keep_serving(settings, listener, slot, stop, lambda _: nullcontext())


if __name__ == "__main__":
    die_with_parent()
    run_until_signalled(_work)
