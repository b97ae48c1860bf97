"""The list of tasks, a task's own page, and what can be downloaded from it."""

from litestar import Response
from litestar.response import Stream
from msgspec import Struct

from piecework.server.api.calls import whole_number
from piecework.server.api.downloads import attachment, file_content
from piecework.server.billing import reports
from piecework.server.billing.contests import CONTEST_PERIOD, is_waived
from piecework.server.json_streams import decoded, each_piece, in_chunks
from piecework.server.store.paging import Window
from piecework.server.tasks import orders, records
from piecework.server.tasks.state import Fields, TaskState
from piecework.server.tasks.watching import is_finished
from piecework.server.web.buying import chats, controls, nodes, results
from piecework.server.web.buying.controls import Control
from piecework.server.web.buying.graphs import lay_out
from piecework.server.web.buying.results import Attached
from piecework.server.web.buying.timelines import timeline
from piecework.server.web.forms import Form
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.refunds import Contest
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Question, Task

_TASKS_PER_PAGE = 25
#: Shorter than the time after which proxies give up on a quiet answer.
_WATCH_SECONDS = 20


class ReplyForm(Struct, frozen=True):
    question: Question
    #: Where it posts.
    action: str
    controls: list[Control]
    typed: Form
    files: dict[str, Attached]


class Aftermath(Struct, frozen=True):
    """What has been said of a task since it finished."""

    stars: int | None
    contest: Contest | None
    #: Whether the time to contest it is still running, and it has not been given up.
    may_contest: bool


@page("/tasks")
async def tasks_page(visit: Visit) -> View:
    window = visit.page_of(_TASKS_PER_PAGE)
    async with visit.market.database.connection() as connection:
        tasks = await records.page(connection, visit.caller, window)
    return await show(visit, "buying/tasks.html", tasks=tasks)


@page("/tasks/{id:str}")
async def task_page(visit: Visit, id: str) -> View:
    market, caller, state = visit.market, visit.caller, await _state(visit, id)
    task = await market.watcher.view(caller, id, state)
    request = None if task.erased_at else await orders.request_of(market, caller, id)
    receipt = await reports.receipt(market, caller, id)
    is_own = receipt.account == caller.account_name
    chat = request if is_own and request and chats.is_chat(request) else None
    return await show(
        visit,
        "buying/task.html",
        task=task,
        request=request,
        receipt=receipt,
        is_own=is_own,
        progress=_progress(state),
        graph=lay_out(nodes.of_task(state)),
        timeline=timeline(state),
        input=await results.values_of(visit, request.input if request else {}),
        output=await results.values_of(visit, _latest_first(task)),
        wanted=_wanted(visit, request) if request else set(),
        replies=[await _reply_form(visit, task, question) for question in task.questions],
        turns=await chats.turns_up_to(visit, task, chat) if chat else [],
        last_turn=await chats.last_turn(visit, id) if chat else None,
        aftermath=await _aftermath(visit, task),
    )


@page("/tasks/{id:str}/output")
async def download_output(visit: Visit, id: str) -> View:
    """The whole of it as JSON, or the one `field`."""
    output = (await visit.market.watcher.wait(visit.caller, id, 0)).output
    value: object = output
    if name := visit.query_params.get("field"):
        if name not in output:
            raise NotFound(f"This task's output has no field {quoted(name)}.")
        value = await decoded(output[name])
    if isinstance(value, str):
        content = value.encode()
        headers = attachment(f"{name}.txt", "text/plain; charset=utf-8", len(content))
        return Response(content, headers=headers).to_asgi_response(None, visit)
    headers = attachment(f"{name or id}.json", "application/json", 0)
    del headers["content-length"]
    return Stream(in_chunks(each_piece(value)), headers=headers).to_asgi_response(None, visit)


@page("/files/{id:str}")
async def download_file(visit: Visit, id: str) -> View:
    return (await file_content(visit, id)).to_asgi_response(None, visit)


async def _state(visit: Visit, id: str) -> TaskState:
    """With `after`, which the page's script sends, once the task has moved on from there."""
    seen = whole_number("after", visit.query_params.get("after"), 0)
    return await visit.market.watcher.state(
        visit.caller, id, _WATCH_SECONDS, lambda now: _progress(now) != seen or is_finished(now)
    )


def _progress(state: TaskState) -> int:
    """A step can be stored as started before it has an agent, which is no event."""
    assigned = sum(step.shown.agent is not None for step in state.steps)
    return len(state.events) * (limits.TASK_STEPS + limits.WORKFLOW_STEPS + 1) + assigned


def _latest_first(task: Task) -> Fields:
    """What the last step gave is what the customer came for."""
    names = [name for step in reversed(task.steps) for name in step.output or ()]
    return {name: task.output[name] for name in (*names, *task.output) if name in task.output}


def _wanted(visit: Visit, request: TaskRequest) -> set[str]:
    return {entry.name for entry in map(visit.market.dictionary.find, request.want or ()) if entry}


async def _reply_form(visit: Visit, task: Task, question: Question) -> ReplyForm:
    step_id = next(step.id for step in task.steps if step.name == question.step)
    action, refusal = f"/tasks/{task.id}/steps/{step_id}/reply", visit.refusal
    typed = refusal.form if refusal and refusal.action == action else Form()
    asked = controls.controls_for(visit.market.dictionary, question.fields)
    files = await results.files_chosen(visit, asked, typed)
    return ReplyForm(question, action, asked, typed, files)


async def _aftermath(visit: Visit, task: Task) -> Aftermath | None:
    if not task.finished_at:
        return None
    market, caller = visit.market, visit.caller
    async with market.database.connection() as connection:
        stars = await records.stars_of(connection, caller, task.id)
        has_waived = await is_waived(connection, task.id)
    contests = await market.contests.page(caller, Window(None, 1), task_id=task.id)
    is_recent = market.clock.now() - task.finished_at <= CONTEST_PERIOD
    return Aftermath(stars, next(iter(contests.items), None), is_recent and not has_waived)


ROUTES = (tasks_page, task_page, download_output, download_file)
