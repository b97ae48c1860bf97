"""A conversation with an agent, which is one task a turn."""

from msgspec import Struct
from sqlalchemy import select

from piecework.server.store.tables.tasks import tasks
from piecework.server.tasks import orders, records
from piecework.server.tasks.memory import turns
from piecework.server.tasks.state import Fields
from piecework.server.web.buying import results
from piecework.server.web.buying.results import Value
from piecework.server.web.visits import Visit
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task

_EARLIER_TURNS = 12
#: The fields of the dictionary in which the two sides speak.
SAID, ANSWERED = "message", "reply"


class Turn(Struct, frozen=True):
    task_id: str
    said: list[Value]
    answered: list[Value]


def is_chat(request: TaskRequest) -> bool:
    return bool(request.conversation and request.capability and SAID in request.input)


async def own_conversation(visit: Visit, task_id: str) -> str | None:
    """Its name, if the task is a turn in a chat of the visitor's, and has not been erased."""
    whole = select(tasks.c.id).filter_by(id=task_id, account_id=visit.caller.account_id)
    async with visit.market.database.connection() as connection:
        if not await connection.scalar(whole.where(tasks.c.order.is_not(None))):
            return None
    request = await orders.request_of(visit.market, visit.caller, task_id)
    return request.conversation if is_chat(request) else None


async def last_turn(visit: Visit, task_id: str) -> str | None:
    async with visit.market.database.connection() as connection:
        return await turns.latest(connection, turns.beside(task_id))


async def turns_up_to(visit: Visit, task: Task, request: TaskRequest) -> list[Turn]:
    """The oldest first."""
    market = visit.market
    before = await orders.turns_before(market, visit.caller, task.id, _EARLIER_TURNS)
    asked = {id: earlier for id, earlier in before.items() if is_chat(earlier)}
    async with market.database.connection() as connection:
        outputs = await records.outputs_of(connection, list(asked))
    shown = [
        await _turn(visit, id, earlier, next(iter(outputs[id].values()), {}))
        for id, earlier in reversed(asked.items())
    ]
    return [*shown, await _turn(visit, task.id, request, task.output)]


async def _turn(visit: Visit, task_id: str, request: TaskRequest, output: Fields) -> Turn:
    said = await results.values_of(visit, {SAID: request.input[SAID]})
    answer = {ANSWERED: output[ANSWERED]} if ANSWERED in output else output
    return Turn(task_id, said, await results.values_of(visit, answer))
