"""Pages for schedules: the list, one with its runs, and the form that makes or edits one."""

from typing import Any

from piecework.server.web.buying.controls import as_json, from_json
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import limits, wire
from piecework_schemas.accounts import Budget
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.schedules import ScheduleChange, ScheduleRequest

_PER_PAGE = 25
#: URL encoding may treble the size of the request's JSON, and the form shows it indented.
_FORM_BYTES = 8 * limits.REQUEST_BYTES


@page("/schedules")
async def schedules_page(request: WebRequest) -> View:
    found = await request.market.schedules.page(request.caller, request.page_of(_PER_PAGE))
    return await render_page(request, "buying/schedules.html", schedules=found)


@page("/schedules/new")
async def new_schedule_page(request: WebRequest) -> View:
    """With `task`, the form holds that task's request."""
    order = ""
    if task_id := request.query_params.get("task"):
        order = _shown(await request.market.orders.request_of(request.caller, task_id))
    return await render_page(request, "buying/schedule_form.html", schedule=None, order=order)


@action("/schedules", most_bytes=_FORM_BYTES)
async def create_schedule(request: WebRequest) -> View:
    asked = request.posted.read(ScheduleRequest, "name", "cron", **_terms(request.posted))
    schedule = await request.market.schedules.create(request.caller, asked)
    return redirect(request, f"/schedules/{schedule.id}", "The schedule is active.")


@page("/schedules/{id:str}")
async def schedule_page(request: WebRequest, id: str) -> View:
    schedules, caller = request.market.schedules, request.caller
    return await render_page(
        request,
        "buying/schedule.html",
        schedule=await schedules.get(caller, id),
        runs=await schedules.runs(caller, id, request.page_of(_PER_PAGE)),
    )


@page("/schedules/{id:str}/edit")
async def edit_schedule_page(request: WebRequest, id: str) -> View:
    schedule = await request.market.schedules.get(request.caller, id)
    order = _shown(schedule.task or schedule.batch)
    return await render_page(request, "buying/schedule_form.html", schedule=schedule, order=order)


@action("/schedules/{id:str}/edit", most_bytes=_FORM_BYTES)
async def edit_schedule(request: WebRequest, id: str) -> View:
    asked = request.posted.read(ScheduleChange, "name", "cron", **_terms(request.posted))
    await request.market.schedules.edit(request.caller, id, asked)
    return redirect(request, f"/schedules/{id}", "The schedule is saved.")


@action("/schedules/{id:str}/pause")
async def pause_schedule(request: WebRequest, id: str) -> View:
    await request.market.schedules.pause(request.caller, id)
    return redirect_back(request, "The schedule is paused.")


@action("/schedules/{id:str}/resume")
async def resume_schedule(request: WebRequest, id: str) -> View:
    await request.market.schedules.resume(request.caller, id)
    return redirect_back(request, "The schedule is active again.")


@action("/schedules/{id:str}/runs")
async def run_schedule(request: WebRequest, id: str) -> View:
    run = await request.market.schedules.run_now(request.caller, id, request.form_idempotency_key)
    return redirect(request, f"/schedules/{id}", None if run.error else "It is running.")


@action("/schedules/{id:str}/delete")
async def delete_schedule(request: WebRequest, id: str) -> View:
    await request.market.schedules.delete(request.caller, id)
    return redirect(request, "/schedules", "The schedule is deleted.")


def _shown(order: object) -> str:
    _require_small(order)
    return as_json(wire.to_plain(order))


def _terms(form: Form) -> dict[str, Any]:
    """A request with a file or rows is a batch."""
    if not isinstance(order := from_json("order", form["order"]), dict):
        raise InvalidRequest('order: write an object, like {"capability": "page.extract"}.')
    _require_small(order)
    kind = "batch" if order.keys() & {"file", "rows"} else "task"
    return {"budget": form.read(Budget, "amount", "period"), kind: order}


def _require_small(order: object) -> None:
    if len(wire.encode(order)) > limits.REQUEST_BYTES:
        raise TooLarge(
            f"A scheduled request may be {limits.REQUEST_BYTES:,} bytes at most. "
            "Give large input as a file."
        )


ROUTES = (
    schedules_page,
    new_schedule_page,
    create_schedule,
    schedule_page,
    edit_schedule_page,
    edit_schedule,
    pause_schedule,
    resume_schedule,
    run_schedule,
    delete_schedule,
)
