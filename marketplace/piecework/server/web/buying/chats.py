"""Chats: conversations with an agent, in which each turn is a task."""

from msgspec import Struct

from piecework.server.tasks.state import Fields
from piecework.server.web.request import WebRequest
from piecework.server.web.values import ShownValue, values_of
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task

_EARLIER_TURNS = 12
#: The fields of the dictionary that hold the customer's message and the agent's reply.
MESSAGE_FIELD, REPLY_FIELD = "message", "reply"


class Turn(Struct, frozen=True):
    task_id: str
    said: list[ShownValue]
    answered: list[ShownValue]


def is_chat(task_request: TaskRequest) -> bool:
    return bool(
        task_request.conversation
        and task_request.capability
        and MESSAGE_FIELD in task_request.input
    )


async def own_conversation(request: WebRequest, task_id: str) -> str | None:
    """The conversation's name, if the task is an unerased turn in one of the caller's chats."""
    task_request = await request.market.orders.own_request(request.caller, task_id)
    return task_request.conversation if task_request and is_chat(task_request) else None


async def turns_up_to(request: WebRequest, task: Task, task_request: TaskRequest) -> list[Turn]:
    """The oldest first."""
    market = request.market
    before = await market.orders.turns_before(request.caller, task.id, _EARLIER_TURNS)
    asked = {id: earlier for id, earlier in before.items() if is_chat(earlier)}
    outputs = await market.tasks.outputs(list(asked))
    shown = [
        await _turn(request, id, earlier, next(iter(outputs[id].values()), {}))
        for id, earlier in reversed(asked.items())
    ]
    return [*shown, await _turn(request, task.id, task_request, task.output)]


async def _turn(
    request: WebRequest, task_id: str, task_request: TaskRequest, output: Fields
) -> Turn:
    said = await values_of(request, {MESSAGE_FIELD: task_request.input[MESSAGE_FIELD]})
    answer = {REPLY_FIELD: output[REPLY_FIELD]} if REPLY_FIELD in output else output
    return Turn(task_id, said, await values_of(request, answer))
