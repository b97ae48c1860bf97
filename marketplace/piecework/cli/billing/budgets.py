"""Commands for budgets by label."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, take
from piecework.cli.options import json_option, limit_option, period_option, split_label, yes_option
from piecework.cli.output import print_done, print_json, print_list, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.accounts import BudgetPeriod
    from piecework_schemas.budgets import LabelBudget

_HEADINGS = ("ID", "AMOUNT", "PERIOD", "SPENT", "LEFT", "LABEL")


@click.group()
def budgets() -> None:
    """Cap what the tasks with a label may cost.

    \b
    Examples:
      piecework budgets set user 5.00
      piecework budgets set user=alice 1.00 --period day
      piecework budgets list user=alice
    """


@budgets.command("set")
@click.argument("label", metavar="KEY[=VALUE]")
@click.argument("amount")
@period_option
@json_option
def set_budget(label: str, amount: str, period: "BudgetPeriod", as_json: bool) -> None:
    """Set one label's budget, or with KEY alone the default for each of its values.

    \b
    Examples:
      piecework budgets set user 5.00
      piecework budgets set user=alice 1.00 --period day
    """
    budget = connect().set_budget(*split_label(label), amount=amount, period=period)
    return print_json(budget) if as_json else print_table(_HEADINGS, [_row(budget)], "")


@budgets.command("list")
@click.argument("label", metavar="[KEY[=VALUE]]", default="")
@limit_option
@json_option
def list_budgets(label: str, limit: int | None, as_json: bool) -> None:
    """List your budgets, or show what is left for one label.

    \b
    Examples:
      piecework budgets list
      piecework budgets list user=alice
    """
    found = take(connect().budgets(*split_label(label)), limit)
    print_list(found, as_json, _HEADINGS, map(_row, found), "No budgets.")


@budgets.command()
@click.argument("budget_id")
@yes_option
@json_option
def delete(budget_id: str, yes: bool, as_json: bool) -> None:
    """Delete a budget. Its value then has the key's default, if there is one.

    \b
    Examples:
      piecework budgets delete BUDGET_ID
    """
    confirm(f"Delete {budget_id}? Its label may then spend more.", yes)
    connect().delete_budget(budget_id)
    print_done(f"Deleted {budget_id}.", {"id": budget_id, "deleted": True}, as_json)


def _row(budget: "LabelBudget") -> tuple[object, ...]:
    label = f"each {budget.key}" if budget.value is None else f"{budget.key}={budget.value}"
    used = (budget.standing.spent, budget.standing.left) if budget.standing else (None, None)
    return (budget.id, budget.amount, budget.period, *used, label)
