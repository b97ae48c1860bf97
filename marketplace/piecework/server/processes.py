"""Process supervision: signal handling, and child processes that are restarted if they exit."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import re
import signal
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import uvloop

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1
_STOP_SECONDS = 30
#: A paid call makes hundreds of short-lived objects; Python's default collects every 700.
_ALLOCATIONS_PER_COLLECTION = 50_000
_KEPT_BYTES = 64 * 1024 * 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_COLLAPSE = 25
_HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
#: In /proc/self/maps, the start and the end of writable memory that belongs to no file.
_HEAP = re.compile(rb"^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\])?$", re.MULTILINE)


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` with an event that SIGTERM and SIGINT set."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await main(stop)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    collect_garbage_rarely()
    _keep_freed_memory()
    uvloop.run(run())


def collect_garbage_rarely() -> None:
    """Also worth calling before the server is imported, which makes many objects that all stay."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def _keep_freed_memory() -> None:
    """glibc would hand each large payload's buffers back, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES // 4)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


@contextmanager
def gc_paused() -> Iterator[None]:
    """For building many objects that all stay. Each collection would visit them again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def freeze_heap() -> None:
    """Call after start-up. Collecting a large catalog would stall requests and free nothing."""
    gc.freeze()
    await asyncio.to_thread(_use_huge_pages)


def _use_huge_pages() -> None:
    """Has Linux 6.1 or later put the heap on huge pages, unless the operator has forbidden them.

    A paid call touches code and types all over the heap, and on small pages the CPU is slow to
    translate so many addresses. If the kernel declines, nothing changes.
    """
    if not _HUGE_PAGE_SETTING.exists() or "[never]" in _HUGE_PAGE_SETTING.read_text():
        return
    madvise = ctypes.CDLL(None).madvise
    for found in _HEAP.finditer(Path("/proc/self/maps").read_bytes()):
        start, end = int(found[1], 16), int(found[2], 16)
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


@asynccontextmanager
async def children(
    module: str,
    count: int,
    environment: Mapping[str, str],
    share: Sequence[int] = (),
    arguments: Sequence[object] = (),
    drain_seconds: float = 0,
) -> AsyncIterator[Callable[[], None]]:
    """Keep `count` processes of `module` running. They get the descriptors in `share`.

    The command line of each is those descriptors, `arguments`, and its own number from 1.
    The function that is yielded tells them to stop, and does not wait for them.
    """
    stop = asyncio.Event()
    lines = [[*share, *arguments, number + 1] for number in range(count)]
    starts = [partial(_start, module, line, environment, share) for line in lines]
    keepers = [asyncio.create_task(_keep(module, each, stop, drain_seconds)) for each in starts]
    try:
        yield stop.set
    finally:
        stop.set()
        await asyncio.gather(*keepers)


def die_with_parent() -> None:
    """A child's standard input is a pipe that closes when its parent is gone, even by SIGKILL."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


async def _start(
    module: str, line: Sequence[object], environment: Mapping[str, str], share: Sequence[int]
) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *map(str, line)),
        stdin=asyncio.subprocess.PIPE,
        env=os.environ | environment,
        pass_fds=share,
        start_new_session=True,
    )


async def _keep(
    module: str,
    start: Callable[[], Awaitable[asyncio.subprocess.Process]],
    stop: asyncio.Event,
    drain_seconds: float,
) -> None:
    while not stop.is_set():
        child = await start()
        await _wait_for_either(child, stop)
        if child.returncode is None:
            await _end(child, drain_seconds + _STOP_SECONDS)
        else:
            log.warning("%s ended with code %s, and is started again", module, child.returncode)
            await asyncio.sleep(_RESTART_SECONDS)


async def _wait_for_either(child: asyncio.subprocess.Process, stop: asyncio.Event) -> None:
    waits = [asyncio.ensure_future(child.wait()), asyncio.ensure_future(stop.wait())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


async def _end(child: asyncio.subprocess.Process, patience_seconds: float) -> None:
    with suppress(ProcessLookupError):
        child.terminate()
        try:
            await asyncio.wait_for(child.wait(), patience_seconds)
        except TimeoutError:
            child.kill()
            await child.wait()
