"""The one run of an actor that serves a step."""

import asyncio
import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated

from msgspec import Meta, Struct

from piecework_adapters.foreign.apify.addresses import path_of
from piecework_adapters.foreign.apify.api import Api, Failed, data_in
from piecework_adapters.foreign.http_answers import failure_of
from piecework_adapters.outbound import Broken, OutboundError, TimedOut
from piecework_schemas import wire
from piecework_schemas.messages import Assignment, Failure
from piecework_schemas.names import is_id
from piecework_schemas.runtimes.apify import ActorRoute

#: How many of an actor's latest runs are searched for the one that a step has already started.
SEARCHED_RUNS = 25
_CLOCK_SKEW = timedelta(seconds=5)
#: The longest that Apify holds a request.
_WAIT_SECONDS = 60
_LEAST_POLL_SECONDS = 0.2
_ABORT_SECONDS = 4
_ENDED = frozenset({"SUCCEEDED", "FAILED", "TIMED-OUT", "ABORTED"})
_USABLE = frozenset({"READY", "RUNNING", "SUCCEEDED"})
_LOST = Failure("run_lost", "A run may have been started, but it cannot be found or has failed.")
_Id = Annotated[str, Meta(pattern=r"^[\w-]{1,64}$")]


class _RunMeta(Struct, rename="camel"):
    user_agent: str | None = None


class Run(Struct, rename="camel"):
    id: _Id
    status: str
    status_message: str | None = None
    default_dataset_id: _Id | None = None
    meta: _RunMeta | None = None


class _Runs(Struct):
    items: list[Run]


class Runner:
    def __init__(self, api: Api, route: ActorRoute, assignment: Assignment) -> None:
        #: Whether this attempt has found a run, or may have started one.
        self.has_begun = False
        self._api = api
        self._route = route
        self._assignment = assignment
        self._path = f"{path_of(route.actor or '')}/runs"
        self._run: Run | None = None

    async def finished(self, max_items: int, *, may_start: bool) -> Run:
        if not ((earlier := await self._earlier()) or may_start):
            raise Failed(_LOST)
        self._run = earlier or await self._start(max_items)
        self.has_begun = True
        for _ in range(math.ceil(self._assignment.timeout_seconds / _LEAST_POLL_SECONDS) + 1):
            if self._run.status in _ENDED:
                return self._run
            self._run = await self._polled(self._run)
        raise TimedOut("The actor's run did not end in time.")

    async def abort(self) -> None:
        """If this fails, the run ends at the time-out that it was started with."""
        with suppress(Failed, OutboundError, TimeoutError):
            async with asyncio.timeout(_ABORT_SECONDS):
                run = self._run or await self._earlier()
                if run and run.status not in _ENDED:
                    await self._api.post(f"actor-runs/{run.id}/abort")

    async def _polled(self, run: Run) -> Run:
        run = data_in(await self._api.get(f"actor-runs/{run.id}", waitForFinish=_WAIT_SECONDS), Run)
        if run.status not in _ENDED:
            await asyncio.sleep(_LEAST_POLL_SECONDS)
        return run

    async def _start(self, max_items: int) -> Run:
        route, seconds = self._route, math.ceil(self._assignment.timeout_seconds)
        options = {"build": route.build, "memory": route.memory_megabytes}
        query = {name: value for name, value in options.items() if value is not None}
        body = wire.encode(self._assignment.input | route.input)
        try:
            answer = await self._api.post(
                self._path, body, timeout=seconds, maxItems=max_items, **query
            )
        except Broken:
            self.has_begun = True
            if run := await self._earlier():
                return run
            raise
        if not 200 <= answer.status < 300:
            is_input = answer.status == HTTPStatus.BAD_REQUEST
            raise Failed(failure_of(answer, is_repeatable=True, may_blame_input=is_input))
        return data_in(answer, Run)

    async def _earlier(self) -> Run | None:
        answer = await self._api.get(self._path, desc=1, limit=SEARCHED_RUNS, **self._since())
        if 400 <= answer.status < 500 and answer.status != HTTPStatus.TOO_MANY_REQUESTS:
            # A scoped token may be able to start runs that it cannot list.
            return None
        for run in data_in(answer, _Runs).items[:SEARCHED_RUNS]:
            if run.status in _USABLE and (own := await self._if_own(run)):
                return own
        return None

    async def _if_own(self, listed: Run) -> Run | None:
        """A list may leave the mark out."""
        if _mark(listed) not in (None, self._api.mark):
            return None
        run = data_in(await self._api.get(f"actor-runs/{listed.id}"), Run)
        return run if _mark(run) == self._api.mark else None

    def _since(self) -> dict[str, str]:
        """A task's id begins with the millisecond at which it was made."""
        if not is_id(task_id := self._assignment.task_id):
            return {}
        made_at = datetime.fromtimestamp(int(task_id[-32:-20], 16) / 1000, UTC)
        return {"startedAfter": f"{made_at - _CLOCK_SKEW:%Y-%m-%dT%H:%M:%S}.000Z"}


def _mark(run: Run) -> str | None:
    return run.meta.user_agent if run.meta else None
