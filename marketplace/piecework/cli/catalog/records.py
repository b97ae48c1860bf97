"""The `agents` commands that show a seller how their listings do."""

from typing import TYPE_CHECKING

import click

from piecework.cli.exits import Exit
from piecework.cli.marketplace import first, listed, listing_segments, request
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import one_line, print_json, print_table
from piecework.cli.progress import working

if TYPE_CHECKING:
    from piecework_schemas.activity import Activity, Stretch
    from piecework_schemas.listings import Standings
    from piecework_schemas.trials import Trial


@click.command()
@click.argument("listing")
@json_option
def standings(listing: str, as_json: bool) -> None:
    """Show where a listing of yours ranks, and what would move it.

    \b
    Examples:
      piecework agents standings page-reader
    """
    from piecework_schemas.listings import Standings

    found = list(listed(Standings, *listing_segments(listing), "standings"))
    (print_json if as_json else _print_standings)(found)


@click.command()
@click.argument("listing")
@click.option("--capability", metavar="ID", help="Only this capability's examples.")
@click.option("--with-effects", is_flag=True, help="Also those with effects, which are not undone.")
@json_option
def trial(listing: str, as_json: bool, **asked: object) -> None:
    """Run a listing's examples through the verifier, free.

    Exits with 3 unless at least one ran and none failed.

    \b
    Examples:
      piecework agents trial page-reader --capability page.extract
    """
    from piecework_schemas.trials import Trial

    with working("Running the examples"):
        result = request("POST", Trial, *listing_segments(listing), "trial", body=asked)
    (print_json if as_json else _print_trial)(result)
    if not result.passed:
        raise click.exceptions.Exit(Exit.NOT_COMPLETED)


@click.command()
@click.argument("listing")
@click.option(
    "--period", type=click.Choice(["day", "week", "month"]), help="The last week by default."
)
@json_option
def activity(listing: str, period: str | None, as_json: bool) -> None:
    """Show a listing's outcomes and latency, by the hour or the day.

    \b
    Examples:
      piecework agents activity page-reader --period day
    """
    from piecework_schemas.activity import Activity

    found = request("GET", Activity, *listing_segments(listing), "activity", period=period)
    (print_json if as_json else _print_activity)(found)


@click.command()
@click.argument("listing", required=False)
@click.option(
    "--only",
    type=click.Choice(["failed", "rejected", "errors", "unanswered"]),
    help="Only the listing's failures, or one kind of them.",
)
@limit_option
@json_option
def attempts(listing: str | None, only: str | None, limit: int | None, as_json: bool) -> None:
    """List your agents' latest attempts, or one's, and why any failed.

    `piecework tasks trace TRACE` shows what an attempt was given, and what it answered.

    \b
    Examples:
      piecework agents attempts
      piecework agents attempts page-reader --only failed
    """
    from piecework_schemas.traces import AttemptSummary

    if only and listing is None:
        raise click.UsageError("--only needs a LISTING.")
    whose = () if listing is None else listing_segments(listing)
    found = first(listed(AttemptSummary, *whose, "attempts", only=only), limit)
    if as_json:
        return print_json(found)
    headings = ("TRACE", "STARTED", "LISTING", "CAPABILITY", "OUTCOME", "CHARGED", "DIAGNOSIS")
    rows = [
        (a.trace_id, a.started_at, a.agent, a.capability, a.outcome, a.charged, a.diagnosis)
        for a in found
    ]
    print_table(headings, rows, "No attempts.")
    if failed := next((each for each in found if each.diagnosis), None):
        hint = f"For an attempt's input and answer: piecework tasks trace {failed.trace_id}"
        click.echo(f"\n{hint}", err=True)
    return None


def _print_activity(found: "Activity") -> None:
    def row(label: object, each: "Stretch") -> tuple[object, ...]:
        outcomes = [f"{count:,} {outcome}" for outcome, count in each.outcomes.items() if count]
        return (label, each.attempts, each.p50_seconds, each.p95_seconds, outcomes)

    rows = [row(each.starts_at, each) for each in found.stretches if each.attempts]
    headings = ("FROM", "ATTEMPTS", "P50 SECONDS", "P95 SECONDS", "OUTCOMES")
    print_table(headings, rows and [*rows, row("In all", found.total)], "No attempts.")


def _print_standings(found: "list[Standings]") -> None:
    for each in found:
        click.secho(one_line(each.capability), bold=True)
        if each.misfit:
            click.echo(f"  {one_line(each.misfit)}")
        for place in each.places:
            rank = f"{place.rank} of {place.among}" if place.rank else "cooling down"
            click.echo(f"  {place.prefer}: {rank}")
            for advice in place.advice:
                click.echo(f"    {one_line(advice)}")


def _print_trial(result: "Trial") -> None:
    rows = [(r.capability, r.example, r.status, r.seconds, r.detail) for r in result.results]
    print_table(("CAPABILITY", "EXAMPLE", "STATUS", "SECONDS", "DETAIL"), rows, "No examples ran.")
    verdict = "passed" if result.passed else "did not pass"
    click.echo(f"\n{one_line(result.agent)} {one_line(result.version)} {verdict}.")


COMMANDS = (standings, trial, activity, attempts)
