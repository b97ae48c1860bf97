"""Starts a run of an actor, waits for it, and reads its dataset."""

import asyncio
from typing import Any

from piecework_adapters.foreign.agents import Origin
from piecework_adapters.foreign.apify.addresses import actor_at, actor_of, path_of
from piecework_adapters.foreign.apify.api import Api, Failed
from piecework_adapters.foreign.apify.datasets import items_of
from piecework_adapters.foreign.apify.runs import Run, Runner
from piecework_adapters.foreign.calls import HANDED_OVER, Access, Call
from piecework_adapters.foreign.downloads import document_in, download
from piecework_adapters.outbound import Broken, OutboundError, Unreachable
from piecework_schemas import limits
from piecework_schemas.messages import Failure, Result, Success, Usage
from piecework_schemas.runtimes.apify import ITEMS, ApifyRuntime


async def describe(access: Access, origin: Origin) -> Any:
    """An actor's latest build, or a saved file. The token goes only to the API."""
    if not (actor_at(origin.source_url) and (actor := actor_of(origin))):
        return await document_in(await download(access, origin.source_url or "", {}))
    build = f"{actor.api.rstrip('/')}/{path_of(actor.name)}/builds/default"
    return await document_in(await download(access, build, access.keyed_headers()))


async def call(runtime: ApifyRuntime, call: Call) -> Result:
    route, api = runtime.routes[call.assignment.capability], Api(runtime.url or "", call)
    max_items = max(1, min(route.max_items, call.assignment.max_meters.get(ITEMS, route.max_items)))
    runner = Runner(api, route, call.assignment)
    try:
        run = await _finished(runner, max_items, may_start=not call.is_repeat)
        return await _result(api, run, max_items)
    except Failed as failed:
        return failed.failure
    except Unreachable:
        # That would say that nothing was sent.
        if runner.has_begun:
            raise Broken("Apify stopped answering during the run.") from None
        raise


async def _finished(runner: Runner, max_items: int, *, may_start: bool) -> Run:
    """A run is left going only where the step will come back for it."""
    try:
        return await runner.finished(max_items, may_start=may_start)
    except asyncio.CancelledError as cancelled:
        if cancelled.args != (HANDED_OVER,):
            await runner.abort()
        raise
    except OutboundError:
        await runner.abort()
        raise


async def _result(api: Api, run: Run, max_items: int) -> Result:
    if run.status != "SUCCEEDED" or run.default_dataset_id is None:
        return Failure("run_failed", f"The run ended as {run.status}. {run.status_message or ''}")
    items, is_truncated = await items_of(api, run.default_dataset_id, max_items)
    if is_truncated and not items:
        return Failure("too_large", f"An item is larger than {limits.RESULT_BYTES:,} bytes.")
    if not items:
        return Failure("no_items", f"The run found nothing. {run.status_message or ''}")
    return Success({ITEMS: items, "is_truncated": is_truncated}, Usage(meters={ITEMS: len(items)}))
