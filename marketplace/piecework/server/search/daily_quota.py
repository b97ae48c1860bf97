"""Daily quotas on work that the operator pays a model for, shared by all processes."""

from datetime import date

from msgspec import Struct
from sqlalchemy import ColumnElement, case, func, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.market import allowances


class DailyQuota(Struct, frozen=True):
    kind: str
    owner: str
    day: date | ColumnElement[date]
    most: int

    async def spend(self, connection: AsyncConnection) -> bool:
        """Uses one unit, and says whether any was left. One statement does both, so none race."""
        if not self.most:
            return False
        first = insert(allowances).values(kind=self.kind, owner=self.owner, day=self.day, used=1)
        used = case((allowances.c.day < first.excluded.day, 0), else_=allowances.c.used)
        counted = first.on_conflict_do_update(
            index_elements=["kind", "owner"],
            set_={"day": func.greatest(allowances.c.day, first.excluded.day), "used": used + 1},
            where=used < self.most,
        )
        return await connection.scalar(counted.returning(allowances.c.used)) is not None

    async def give_back(self, connection: AsyncConnection) -> None:
        spent = update(allowances).filter_by(kind=self.kind, owner=self.owner, day=self.day)
        await connection.execute(spent.values(used=allowances.c.used - 1))
