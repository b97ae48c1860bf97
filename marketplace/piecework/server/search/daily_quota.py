"""Daily quotas on work that its customer does not pay for, shared by all processes."""

from datetime import date

from msgspec import Struct
from sqlalchemy import ColumnElement, case, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.market import allowances


class DailyQuota(Struct, frozen=True):
    kind: str
    owner: str
    day: date | ColumnElement[date]
    most: int

    async def spend(self, connection: AsyncConnection, units: int = 1) -> bool:
        """Uses the units, and says whether they were left. It is one statement, so none race."""
        if units > self.most:
            return False
        first = insert(allowances).values(
            kind=self.kind, owner=self.owner, day=self.day, used=units
        )
        used = case((allowances.c.day < first.excluded.day, 0), else_=allowances.c.used)
        counted = first.on_conflict_do_update(
            index_elements=["kind", "owner"],
            set_={"day": func.greatest(allowances.c.day, first.excluded.day), "used": used + units},
            where=used + units <= self.most,
        )
        return await connection.scalar(counted.returning(allowances.c.used)) is not None

    async def left(self, connection: AsyncConnection) -> int:
        row = select(allowances.c.used).filter_by(kind=self.kind, owner=self.owner)
        used = await connection.scalar(row.where(allowances.c.day >= self.day))
        return max(0, self.most - int(used or 0))

    async def give_back(self, connection: AsyncConnection, units: int = 1) -> None:
        spent = update(allowances).filter_by(kind=self.kind, owner=self.owner, day=self.day)
        await connection.execute(spent.values(used=allowances.c.used - units))
