"""Turn order: the sequence of a conversation's tasks.

`open_tasks` numbers each turn as it commits the task, under the lock on the account's wallet. So
all processes see the same order, and it survives a crash.
"""

from hashlib import sha256

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.tasks import tasks
from piecework.server.tasks.state import Order
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, InvalidRequest, quoted


def key_of(order: Order) -> str | None:
    """What `tasks.conversation` holds for this order."""
    name = order.request.conversation
    return _key(name, order.parent.depth if order.parent else 0) if name else None


def _key(name: str, depth: int) -> str:
    """Each hiring depth has its own queue, so a hire never waits for its hirer."""
    return sha256(f"{depth} {name}".encode()).hexdigest()


def named(account_id: str, name: str) -> ColumnElement[bool]:
    """Every task of this conversation, hired or not."""
    keys = [_key(name, depth) for depth in range(limits.HIRING_DEPTH + 1)]
    return and_(tasks.c.account_id == account_id, tasks.c.conversation.in_(keys))


def unhired(account_id: str, name: str) -> ColumnElement[bool]:
    return and_(tasks.c.account_id == account_id, tasks.c.conversation == _key(name, 0))


def beside(task_id: str) -> ColumnElement[bool]:
    """The turns that are in the same queue as this task, including the task itself."""
    own = tasks.alias()
    return and_(
        *(
            tasks.c[name] == select(own.c[name]).where(own.c.id == task_id).scalar_subquery()
            for name in ("account_id", "conversation")
        )
    )


def before(task_id: str) -> ColumnElement[bool]:
    own = tasks.alias()
    number = select(own.c.turn).where(own.c.id == task_id).scalar_subquery()
    return and_(beside(task_id), tasks.c.turn < number)


async def latest(connection: AsyncConnection, which: ColumnElement[bool]) -> str | None:
    """The id of the last of these turns."""
    query = select(tasks.c.id).where(which).order_by(tasks.c.turn.desc()).limit(1)
    task_id: str | None = await connection.scalar(query)
    return task_id


async def number_after(connection: AsyncConnection, order: Order, after: str) -> int:
    """The number of the turn that follows `after`. A unique index lets only one task have it."""
    query = select(tasks.c.turn).where(
        tasks.c.id == after,
        tasks.c.account_id == order.account_id,
        tasks.c.conversation == key_of(order),
    )
    if (number := await connection.scalar(query)) is None:
        raise InvalidRequest(
            f"after: {quoted(after)} is not a turn of this conversation. "
            "Give the id of its last task, or leave after out."
        )
    if await latest(connection, beside(after)) != after:
        raise overtaken()
    return int(number) + 1


def overtaken() -> Conflict:
    return Conflict(
        "This replies to a turn that is not the last of its conversation, so it was not sent and "
        "nothing was charged. Read the last turn, and reply to that."
    )
