"""The Apify client: starts a run of an actor, waits for it, and reads its dataset.

Each step has at most one run. A step that is sent again looks for the run that it started.
"""

import asyncio
import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct
from yarl import URL

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.apify.reading import actor_at, actor_of, path_of
from piecework_adapters.connectors.calls import HANDED_OVER, Access, Call
from piecework_adapters.connectors.documents import as_dict, document_in, download
from piecework_adapters.connectors.http_responses import error_body, failure_of
from piecework_adapters.connectors.tool_lists import text_at
from piecework_adapters.net.outbound import (
    AnswerTooLarge,
    Broken,
    OutboundError,
    Response,
    TimedOut,
    Unreachable,
)
from piecework_schemas import limits, wire
from piecework_schemas.messages import Failure, Result, Success, Usage
from piecework_schemas.money import Money
from piecework_schemas.names import is_id
from piecework_schemas.runtimes import ITEMS, ActorRoute, ApifyRuntime

_PAUSES_SECONDS = (0.1, 1, 3)
_Data = TypeVar("_Data")
_PAGE_ITEMS = 250
_ITEM_BYTES = limits.RESULT_BYTES - 64 * limits.KIB
#: How many of an actor's latest runs are searched for the one that a step has already started.
_SEARCHED_RUNS = 25
_CLOCK_SKEW = timedelta(seconds=5)
#: The longest that Apify holds a request.
_WAIT_SECONDS = 60
_LEAST_POLL_SECONDS = 0.2
_ABORT_SECONDS = 4
_ENDED = frozenset({"SUCCEEDED", "FAILED", "TIMED-OUT", "ABORTED"})
_USABLE = frozenset({"READY", "RUNNING", "SUCCEEDED"})
_LOST = Failure("run_lost", "A run may have been started, but it cannot be found or has failed.")
#: Apify refuses a cap of zero.
_CHARGE_OF_A_FREE_RUN = Money.parse("0.01")
_CAP_TOO_LOW = " Its seller must raise the price, or set the route's max_charge_usd."
_Id = Annotated[str, Meta(pattern=r"^[\w-]{1,64}$")]


async def describe(access: Access, source: Source) -> Any:
    """Fetches an actor's latest build, or a saved file. The token is sent only to the API."""
    if not (actor_at(source.source_url) and (actor := actor_of(source))):
        return await document_in(await download(access, source.source_url or "", {}))
    build = f"{actor.api.rstrip('/')}/{path_of(actor.name)}/builds/default"
    return await document_in(await download(access, build, access.keyed_headers()))


async def call(runtime: ApifyRuntime, call: Call) -> Result:
    route, api = runtime.routes[call.assignment.capability], _Api(runtime.url or "", call)
    max_items = max(1, min(route.max_items, call.assignment.max_meters.get(ITEMS, route.max_items)))
    runner = _ActorRunner(api, route, call)
    try:
        run = await _finished(runner, max_items, may_start=not call.is_repeat)
        return await _result(api, run, max_items)
    except Failed as failed:
        return failed.failure
    except Unreachable:
        # `Unreachable` would claim that nothing was sent.
        if runner.has_begun:
            raise Broken("Apify stopped answering during the run.") from None
        raise


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _Envelope(Struct, Generic[_Data]):
    data: _Data


class _Api:
    """Makes requests to Apify's API on behalf of one step."""

    def __init__(self, url: str, call: Call) -> None:
        self._url = URL(url)
        self._call = call
        #: Apify takes no idempotency key for a run, but it keeps the User-Agent that started one.
        self.user_agent = f"piecework ({call.assignment.step_id})"

    async def get(self, path: str, **query: str | int) -> Response:
        """Retries a few times, because the result of a paid run may depend on this request."""
        for pause_seconds in _PAUSES_SECONDS:
            try:
                response = await self._request("GET", path, query, None)
                if response.status < 500 and response.status != HTTPStatus.TOO_MANY_REQUESTS:
                    return response
            except (Broken, Unreachable):
                pass
            await asyncio.sleep(pause_seconds)
        return await self._request("GET", path, query, None)

    async def post(self, path: str, body: bytes | None = None, **query: str | int) -> Response:
        return await self._request("POST", path, query, body)

    async def _request(
        self, method: str, path: str, query: dict[str, str | int], body: bytes | None
    ) -> Response:
        access = self._call.access
        own = {"User-Agent": self.user_agent, "Content-Type": "application/json"}
        return await access.outbound.request(
            method,
            str((self._url / path).with_query(query)),
            headers=own | access.keyed_headers(),
            body=body,
            timeout_seconds=self._call.assignment.timeout_seconds,
            max_bytes=limits.RESULT_BYTES,
        )


def _data_in(response: Response, kind: type[_Data]) -> _Data:
    return _content_of(response, _Envelope[kind]).data  # type: ignore[valid-type]


def _content_of(response: Response, kind: type[_Data]) -> _Data:
    if not 200 <= response.status < 300:
        failure = failure_of(response, is_repeatable=True, may_blame_input=False)
        # Whatever this request did, an earlier one may have started the run.
        raise Failed(msgspec.structs.replace(failure, nothing_done=False))
    try:
        return msgspec.json.decode(response.body, type=kind)
    except (ValueError, RecursionError):
        raise Failed(Failure("bad_answer", "The answer is not in Apify's format.")) from None


class _Items(NamedTuple):
    items: list[Any]
    is_truncated: bool


async def _items_of(api: _Api, dataset_id: str, max_items: int) -> _Items:
    """Reads a dataset in pages, up to `max_items` or as much as one result can hold."""
    items: list[Any] = []
    size_bytes, page_items = 0, _PAGE_ITEMS
    # Each round takes an item or halves the page, so the loop ends. One extra item is asked for, to
    # learn whether more exist.
    while page_items:
        wanted = min(page_items, max_items + 1 - len(items))
        if (page := await _page(api, dataset_id, len(items), wanted)) is None:
            page_items = wanted // 2
            continue
        for item in page:
            size_bytes += len(wire.encode(item)) + 1
            if len(items) == max_items or size_bytes > _ITEM_BYTES:
                return _Items(items, is_truncated=True)
            items.append(item)
        if len(page) < wanted:
            return _Items(items, is_truncated=False)
    return _Items(items, is_truncated=True)


async def _page(api: _Api, dataset_id: str, offset: int, limit: int) -> list[Any] | None:
    """None for a page that is too large."""
    path = f"datasets/{dataset_id}/items"
    try:
        answer = await api.get(path, format="json", skipHidden=1, offset=offset, limit=limit)
    except AnswerTooLarge:
        return None
    return _content_of(answer, list[Any])


class _RunMeta(Struct, rename="camel"):
    user_agent: str | None = None


class _Run(Struct, rename="camel"):
    id: _Id
    status: str
    status_message: str | None = None
    default_dataset_id: _Id | None = None
    meta: _RunMeta | None = None


class _Runs(Struct):
    items: list[_Run]


class _ActorRunner:
    """Finds or starts the run for a step, and waits for it."""

    def __init__(self, api: _Api, route: ActorRoute, call: Call) -> None:
        #: Whether this attempt has found a run, or may have started one.
        self.has_begun = False
        self._api = api
        self._route = route
        self._assignment = call.assignment
        self._max_charge = route.max_charge_usd or call.ceiling or _CHARGE_OF_A_FREE_RUN
        self._path = f"{path_of(route.actor or '')}/runs"
        self._run: _Run | None = None

    async def finished(self, max_items: int, *, may_start: bool) -> _Run:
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
        """Tries to abort the run.

        If that fails, it ends at the time-out that it was started with.
        """
        with suppress(Failed, OutboundError, TimeoutError):
            async with asyncio.timeout(_ABORT_SECONDS):
                run = self._run or await self._earlier()
                if run and run.status not in _ENDED:
                    await self._api.post(f"actor-runs/{run.id}/abort")

    async def _polled(self, run: _Run) -> _Run:
        run = _data_in(
            await self._api.get(f"actor-runs/{run.id}", waitForFinish=_WAIT_SECONDS), _Run
        )
        if run.status not in _ENDED:
            await asyncio.sleep(_LEAST_POLL_SECONDS)
        return run

    async def _start(self, max_items: int) -> _Run:
        route, seconds = self._route, math.ceil(self._assignment.timeout_seconds)
        options = {"build": route.build, "memory": route.memory_megabytes}
        options["maxTotalChargeUsd"] = str(self._max_charge)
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
            raise Failed(_refusal(answer, self._assignment.input))
        return _data_in(answer, _Run)

    async def _earlier(self) -> _Run | None:
        answer = await self._api.get(self._path, desc=1, limit=_SEARCHED_RUNS, **self._since())
        if 400 <= answer.status < 500 and answer.status != HTTPStatus.TOO_MANY_REQUESTS:
            # A scoped token may be able to start runs that it cannot list.
            return None
        for run in _data_in(answer, _Runs).items[:_SEARCHED_RUNS]:
            if run.status in _USABLE and (own := await self._if_own(run)):
                return own
        return None

    async def _if_own(self, listed: _Run) -> _Run | None:
        """The run, if this step started it.

        A list of runs may omit the User-Agent, so it is fetched.
        """
        if _user_agent(listed) not in (None, self._api.user_agent):
            return None
        run = _data_in(await self._api.get(f"actor-runs/{listed.id}"), _Run)
        return run if _user_agent(run) == self._api.user_agent else None

    def _since(self) -> dict[str, str]:
        """Limits the search to runs since the task was made. A task's id begins with that time."""
        if not is_id(task_id := self._assignment.task_id):
            return {}
        made_at = datetime.fromtimestamp(int(task_id[-32:-20], 16) / 1000, UTC)
        return {"startedAfter": f"{made_at - _CLOCK_SKEW:%Y-%m-%dT%H:%M:%S}.000Z"}


def _refusal(answer: Response, input: Any) -> Failure:
    """Apify also answers 400 for the seller's settings. The error's type tells them apart."""
    kind = text_at(as_dict(error_body(answer)).get("error"), "type")
    is_input = answer.status == HTTPStatus.BAD_REQUEST and (not kind or "input" in kind)
    failure = failure_of(answer, is_repeatable=True, may_blame_input=is_input, input=input)
    failure.message += _CAP_TOO_LOW if kind.startswith("max-total-charge") else ""
    return failure


def _user_agent(run: _Run) -> str | None:
    return run.meta.user_agent if run.meta else None


async def _finished(runner: _ActorRunner, max_items: int, *, may_start: bool) -> _Run:
    """Waits for the run. It is aborted unless another process will resume the step."""
    try:
        return await runner.finished(max_items, may_start=may_start)
    except asyncio.CancelledError as cancelled:
        if cancelled.args != (HANDED_OVER,):
            await runner.abort()
        raise
    except OutboundError:
        await runner.abort()
        raise


async def _result(api: _Api, run: _Run, max_items: int) -> Result:
    if run.status != "SUCCEEDED" or run.default_dataset_id is None:
        return Failure("run_failed", f"The run ended as {run.status}. {run.status_message or ''}")
    items, is_truncated = await _items_of(api, run.default_dataset_id, max_items)
    if is_truncated and not items:
        return Failure("too_large", f"An item is larger than {limits.RESULT_BYTES:,} bytes.")
    if not items:
        return Failure("no_items", f"The run found nothing. {run.status_message or ''}")
    return Success({ITEMS: items, "is_truncated": is_truncated}, Usage(meters={ITEMS: len(items)}))
