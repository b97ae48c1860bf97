"""Budgets by label: for one value of a key, or as the default for each of its values.

`label_caps` in `ledger.sql` finds a task's budgets as its hold is placed, under the wallet's lock.
They are changed under the same lock, so a change holds at once on every server.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, func, insert, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import budgets, ledger
from piecework_metering.statements.periods import day_at
from piecework_metering.tables import label_budgets
from piecework_schemas import limits
from piecework_schemas.accounts import Budget, BudgetStanding
from piecework_schemas.errors import TooLarge
from piecework_schemas.money import Money
from piecework_schemas.names import new_id

Label = tuple[str, str]
_STANDINGS = text("""
    SELECT key, value, cap.amount, cap.period,
           coalesce(used.spent, 0) AS spent, coalesce(used.held, 0) AS held
    FROM unnest(CAST(:keys AS text[]), CAST(:values AS text[])) AS label (key, value),
         label_caps(:owner, jsonb_build_object(key, value), :day) AS cap
    LEFT JOIN budgets AS used ON used.id = cap.id
""")


def named(owner_id: str, key: str, value: str | None) -> ColumnElement[bool]:
    row = label_budgets.c
    return and_(row.owner_id == owner_id, row.key == key, row.value == value)


async def put(
    connection: AsyncConnection,
    owner_id: str,
    key: str,
    value: str | None,
    budget: Budget,
    now: datetime,
) -> Row[*tuple[Any, ...]]:
    """Sets a budget, in place of any that the label has."""
    await ledger.lock_wallet(connection, owner_id)
    terms = {"amount": int(budget.amount), "period": budget.period}
    changed = update(label_budgets).where(named(owner_id, key, value)).values(terms)
    if row := (await connection.execute(changed.returning(label_budgets))).first():
        return row
    count = select(func.count()).where(label_budgets.c.owner_id == owner_id)
    if (await connection.execute(count)).scalar_one() >= limits.BUDGETS_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.BUDGETS_PER_ACCOUNT:,} budgets by label. Delete some, "
            "and give their key a default."
        )
    added = insert(label_budgets).values(
        id=new_id("budget", now), owner_id=owner_id, key=key, value=value, **terms
    )
    return (await connection.execute(added.returning(label_budgets))).one()


async def standings(
    connection: AsyncConnection,
    owner_id: str,
    labels: Sequence[Label],
    now: datetime,
    time_zone: str,
) -> dict[Label, BudgetStanding]:
    """How each label stands against its own budget or its key's default, if it has either."""
    given = {"keys": [key for key, _ in labels], "values": [value for _, value in labels]}
    rows = await connection.execute(
        _STANDINGS, given | {"owner": owner_id, "day": day_at(now, time_zone)}
    )
    return {
        (row.key, row.value): BudgetStanding(
            amount=Money(row.amount),
            period=row.period,
            spent=Money(row.spent),
            held=Money(row.held),
            left=Money(max(0, row.amount - row.spent - row.held)),
            resets_at=budgets.resets_at(row.period, now, time_zone),
        )
        for row in rows
    }
