"""Validates values without blocking the event loop: cheap checks inline, costly ones in a pool.

The pool has processes rather than threads. The validator and the search for a word both hold the
GIL, and a thread that takes too long cannot be stopped.
"""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

from msgspec import Raw, Struct, json

from piecework.server.admission import check_worker
from piecework.server.admission.check_worker import (
    LENGTH,
    ApplyChecks,
    CompileSchema,
    FindMisfit,
    Job,
)
from piecework.server.admission.tickets import release_slot
from piecework.server.fair_queue import FairSemaphore
from piecework.server.pacing import pace
from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.errors import TryLater
from piecework_schemas.validation import Misfit, SchemaAndValue, first_misfit, fits, unmet_demand

#: In the steps of `check_steps.py`: about 10 ms, and about a quarter of a millisecond.
_INLINE_STEPS = 2_000_000
_PACED_STEPS = 50_000
#: For walking through a list or an object in Python, by the size of its JSON.
_STEPS_PER_BYTE = 20
_CHARS_COUNTED_PER_STEP = 4
_CASE_FOLDING_STEPS = 3


class Requester(Struct, frozen=True):
    """Whose share of the workers a check uses."""

    account_id: str
    #: A check for a task that has been accepted waits as long as it must, and is never refused.
    is_accepted: bool = False


class _OutOfTime(Exception):
    pass


class Checker:
    """Its workers start when they are first needed."""

    def __init__(self) -> None:
        self._semaphore = FairSemaphore(limits.CHECKS_AT_ONCE, "large values waiting to be checked")
        self._idle: list[Process] = []

    async def first_misfit(self, pairs: Sequence[SchemaAndValue], who: Requester) -> Misfit | None:
        if (steps := _steps_to_validate(pairs)) <= _INLINE_STEPS:
            if steps > _PACED_STEPS:
                await pace()
            if all(starmap(fits, pairs)):
                return None
            if sum(schema.steps_to_explain(value) for schema, value in pairs) <= _INLINE_STEPS:
                await pace()
                return first_misfit(pairs)
        schemas = [Raw(schema.encoded) for schema, _ in pairs]
        try:
            answer = await self._run(FindMisfit(schemas, [value for _, value in pairs]), who)
        except _OutOfTime:
            return Misfit("too_costly")
        return None if answer is None else wire.convert(answer, Misfit)

    async def unmet_demands(
        self, values: list[Any], checks: list[Check], who: Requester
    ) -> list[str | None]:
        """For each value, what the check in the same position asks for and the value lacks."""
        if (steps := sum(map(_steps_to_search, values, checks))) <= _INLINE_STEPS:
            if steps > _PACED_STEPS:
                await pace()
            return list(map(unmet_demand, values, checks))
        try:
            demands: list[str | None] = await self._run(ApplyChecks(checks, values), who)
        except _OutOfTime:
            return ["be small enough to search for so many words"] * len(values)
        return demands

    async def schema_fault(self, schema: dict[str, Any], who: Requester) -> str | None:
        """Why the schema cannot be used, if it cannot. Only patterns are slow to compile."""
        job = CompileSchema(schema)
        if b'"pattern' not in wire.encode(schema):
            await pace()
            return job.run()
        try:
            fault: str | None = await self._run(job, who)
        except _OutOfTime:
            return "its patterns take too long to compile. Use fewer or simpler ones"
        return fault

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    async def _run(self, job: Job, who: Requester) -> Any:
        release_slot()
        with await (self._semaphore.wait if who.is_accepted else self._semaphore.join)(
            who.account_id
        ):
            # A worker may have been killed from outside, so a second one is tried.
            for _ in range(2):
                with suppress(OSError, EOFError):
                    return await self._ask(self._idle.pop() if self._idle else await _start(), job)
        raise TryLater("The marketplace could not run a check. Try again shortly.")

    async def _ask(self, worker: Process, job: Job) -> Any:
        try:
            answer = await _round_trip(worker, job)
        except BaseException:
            await _end(worker)
            if worker.returncode == -signal.SIGPROF:
                raise _OutOfTime from None
            raise
        self._idle.append(worker)
        return json.decode(answer)


async def _start() -> Process:
    command = (sys.executable, "-P", "-m", check_worker.__name__, str(limits.CHECK_SECONDS))
    # In a session of its own, so that Ctrl-C reaches only the server, which then drains.
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, start_new_session=True
    )


async def _round_trip(worker: Process, job: Job) -> bytes:
    await pace()
    jobs, answers, body = worker.stdin, worker.stdout, wire.encode(job)
    if not jobs or not answers or jobs.is_closing():
        raise BrokenPipeError
    jobs.writelines([LENGTH.pack(len(body)), body])
    await jobs.drain()
    return await answers.readexactly(*LENGTH.unpack(await answers.readexactly(LENGTH.size)))


async def _end(worker: Process) -> None:
    if not (worker.stdout and worker.stdout.at_eof()):
        with suppress(ProcessLookupError):
            worker.kill()
    await worker.wait()


def _steps_to_validate(pairs: Sequence[SchemaAndValue]) -> int:
    """It stops counting once the work is too much to do inline."""
    steps = 0
    for schema, value in pairs:
        if isinstance(value, str):
            steps += len(value) // _CHARS_COUNTED_PER_STEP
        elif isinstance(value, (list, dict)):
            steps += _STEPS_PER_BYTE * len(wire.encode(value))
        if steps > _INLINE_STEPS:
            break
        steps += schema.steps_for(value)
    return steps


def _steps_to_search(value: object, check: Check) -> int:
    if not (words := len(check.contains) + len(check.excludes)):
        return 0
    if isinstance(value, str):
        return len(value) * (words + _CASE_FOLDING_STEPS)
    return len(wire.encode(value)) * (words + _STEPS_PER_BYTE)
