"""Budgets by label. A key's own budget is in `accounts.py`."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas.accounts import Budget, BudgetPeriod, BudgetStanding
from piecework_schemas.money import Money
from piecework_schemas.names import LabelKey, LabelValue

_VALUE = Meta(description="Null for the default, which each value has unless it has its own.")


class LabelBudgetRequest(Budget, frozen=True, forbid_unknown_fields=True):
    """The most that the tasks with one label may cost in a day, in a month or in all."""

    key: LabelKey
    value: Annotated[LabelValue | None, _VALUE] = None


class LabelBudget(Struct, frozen=True):
    """A budget for one value of a key of `metadata`, or for each of its values."""

    id: str
    key: str
    value: Annotated[str | None, _VALUE]
    amount: Money
    period: BudgetPeriod
    standing: Annotated[
        BudgetStanding | None,
        Meta(description="Null for a default, unless it was asked for with a `value`."),
    ]
