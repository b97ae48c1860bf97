"""Group read: many callers' look-ups by id in one statement.

There is no timer. Whatever is asked while a statement is in flight becomes the next batch, so an
answer is never older than its question.
"""

import asyncio
from itertools import islice
from typing import Any

from sqlalchemy import Executable, Row

from piecework.server.db.database import Database

Found = Row[*tuple[Any, ...]] | None

_BATCH_IDS = 64


class GroupRead:
    """`query` takes the array `ids`, and gives at most one row for each, with the id first."""

    def __init__(self, database: Database, query: Executable) -> None:
        self._database = database
        self._query = query
        self._asked: dict[str, list[asyncio.Future[Found]]] = {}
        self._arrived = asyncio.Event()

    def row_of(self, id: str) -> asyncio.Future[Found]:
        answer: asyncio.Future[Found] = asyncio.get_running_loop().create_future()
        self._asked.setdefault(id, []).append(answer)
        self._arrived.set()
        return answer

    async def run(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while ids := list(islice(self._asked, _BATCH_IDS)):
                await self._answer({id: self._asked.pop(id) for id in ids})

    async def _answer(self, batch: dict[str, list[asyncio.Future[Found]]]) -> None:
        try:
            async with self._database.connection() as connection:
                found = await connection.execute(self._query, {"ids": list(batch)})
        except Exception as error:
            # Those behind this batch would each wait for the same failure in turn.
            behind, self._asked = self._asked, {}
            for answers in (*batch.values(), *behind.values()):
                for answer in answers:
                    if not answer.done():
                        answer.set_exception(error)
            return
        rows = {row[0]: row for row in found.all()}
        for id, answers in batch.items():
            for answer in answers:
                if not answer.done():
                    answer.set_result(rows.get(id))
