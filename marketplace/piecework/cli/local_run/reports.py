"""Printing the bill of `piecework test`, and the scores of `piecework eval`."""

from typing import Any

import click
from msgspec import Struct

from piecework.cli.local_run.evaluation import COUNTS, Comparison, Evaluation
from piecework.cli.local_run.runner import RunResult
from piecework.cli.output import one_line, print_details, print_table, printable
from piecework.kit.truncation import as_json
from piecework_metering.rating import platform_cut
from piecework_schemas.money import Money
from piecework_schemas.prices import Charge
from piecework_schemas.shared_settings import SharedSettings
from piecework_schemas.tasks import Outcome

_TAKE_PERCENT = SharedSettings().take_percent


class Bill(Struct, frozen=True, kw_only=True):
    name: str
    outcome: Outcome
    #: Where the outcome or the output is not what was expected.
    faults: list[str]
    output: dict[str, Any]
    seconds: float
    tool_calls: int
    meters: dict[str, int]
    charge: Charge
    #: The platform's share, at the default rate, and what is left for the seller before hires.
    platform: Money
    earnings: Money
    hires: Money


def bill_of(name: str, result: RunResult, faults: list[str]) -> Bill:
    cut = platform_cut(result.charge.total, int(_TAKE_PERCENT * 100))
    return Bill(
        name=name,
        outcome=result.outcome,
        faults=faults,
        output=result.output,
        seconds=result.usage.elapsed_ms / 1000,
        tool_calls=result.usage.tool_calls,
        meters=result.usage.meters,
        charge=result.charge,
        platform=Money(cut),
        earnings=Money(result.charge.total - cut),
        hires=result.hires,
    )


def print_bill(bill: Bill) -> None:
    click.secho(f"{bill.name}: {bill.outcome}", bold=True)
    for line in (*bill.faults, *(f"{key}: {_shown(bill.output[key])}" for key in bill.output)):
        click.echo(f"  {printable(line)}")
    used = [f"{bill.seconds:.3f} s", f"{bill.tool_calls} tool calls"]
    charge = bill.charge
    details = {
        "Used": used + [f"{units:,} {meter}" for meter, units in bill.meters.items()],
        "Customer pays": f"{charge.total} (base {charge.base}, overage {charge.overage})",
        "Platform takes": f"{bill.platform} ({_TAKE_PERCENT}%)",
        "You earn": bill.earnings,
        "You pay other agents": bill.hires or None,
    }
    click.echo()
    print_details(details, indent="  ")


def print_evaluation(evaluation: Evaluation) -> None:
    totals = evaluation.totals
    rows: list[list[object]] = [
        [each.name, each.completed, *(getattr(each, key) for key in COUNTS)]
        for each in evaluation.cases
    ]
    done = f"{totals.completed} of {totals.cases}"
    rows.append(["Total", done, *(getattr(totals, key) for key in COUNTS)])
    print_table(("CASE", "COMPLETED", "STEPS", "REWORK", "WRONG SKILL", "TOKENS"), rows, "")
    if faults := [f"{each.name}: {fault}" for each in evaluation.cases for fault in each.faults]:
        click.echo("\n" + "\n".join(map(one_line, faults)))
    if evaluation.against:
        _print_comparison(evaluation.against)


def _print_comparison(comparison: Comparison) -> None:
    pairs = {
        key.replace("_", " "): (getattr(comparison.before, key), getattr(comparison.now, key))
        for key in ("completed", *COUNTS)
    }
    rows = [(key, before, now, f"{now - before:+}") for key, (before, now) in pairs.items()]
    click.echo()
    print_table((f"IN BOTH RUNS ({comparison.now.cases})", "BEFORE", "NOW", "CHANGE"), rows, "")
    print_details({"Regressed": comparison.regressed, "Fixed": comparison.mended})


def _shown(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)
