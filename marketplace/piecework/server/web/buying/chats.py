"""A conversation with an agent, which is one task a turn."""

from msgspec import Struct

from piecework.server.tasks import orders, records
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


async def turns_up_to(visit: Visit, task: Task, request: TaskRequest) -> list[Turn]:
    """The oldest first."""
    market = visit.market
    before = await orders.turns_before(market, visit.caller, task.id, _EARLIER_TURNS)
    asked = {id: earlier for id, earlier in before.items() if is_chat(earlier)}
    async with market.database.connection() as connection:
        outputs = await records.outputs_of(connection, list(asked))
    turns = [
        await _turn(visit, id, earlier, next(iter(outputs[id].values()), {}))
        for id, earlier in reversed(asked.items())
    ]
    return [*turns, await _turn(visit, task.id, request, task.output)]


async def _turn(visit: Visit, task_id: str, request: TaskRequest, output: Fields) -> Turn:
    said = await results.values_of(visit, {SAID: request.input[SAID]})
    answer = {ANSWERED: output[ANSWERED]} if ANSWERED in output else output
    return Turn(task_id, said, await results.values_of(visit, answer))
