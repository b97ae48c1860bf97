"""The page that lists and searches tasks."""

from piecework.server.accounts.members import EVERYONE
from piecework.server.db.pagination import PageRequest
from piecework.server.engine.task_list import filter_in
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework_schemas.labels import LABEL_PREFIX, parse_labels
from piecework_schemas.tasks import TaskFilter

_TASKS_PER_PAGE = 25
_KEYS = PageRequest(None, 100)


@page("/tasks")
async def tasks_page(request: WebRequest) -> View:
    market, caller, query = request.market, request.caller, request.query_params
    typed = parse_labels(filter(None, query.getall("label", [])))
    labels = {LABEL_PREFIX + key: value for key, value in typed.items()}
    asked = filter_in((dict(query.items()) | labels).items())
    turns_of, window = query.get("turns_of"), request.page_of(_TASKS_PER_PAGE)
    is_one_conversation = bool(turns_of or asked.conversation)
    return await render_page(
        request,
        "buying/tasks.html",
        tasks=await market.task_list.page(
            caller, window, asked, folds_turns=not is_one_conversation, turns_of=turns_of
        ),
        asked=asked,
        is_filtered=asked != TaskFilter() or is_one_conversation,
        is_one_conversation=is_one_conversation,
        members=(await market.members.page(caller, EVERYONE)).items,
        keys=(await market.keys.page(caller, _KEYS)).items,
    )


ROUTES = (tasks_page,)
