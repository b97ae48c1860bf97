"""The `agents` commands that show a seller how their listings do."""

from itertools import islice
from typing import TYPE_CHECKING

import click

from piecework.cli.exits import Exit
from piecework.cli.marketplace import listed, listing_segments, request
from piecework.cli.output import json_option, limit_option, one_line, print_json, print_table

if TYPE_CHECKING:
    from piecework_schemas.listings import Standings
    from piecework_schemas.trials import Trial


@click.command()
@click.argument("listing")
@json_option
def standings(listing: str, as_json: bool) -> None:
    """Show where a listing of yours ranks, and what would move it."""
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
    """
    from piecework_schemas.trials import Trial

    result = request("POST", Trial, *listing_segments(listing), "trial", body=asked)
    (print_json if as_json else _print_trial)(result)
    if not result.passed:
        raise click.exceptions.Exit(Exit.NOT_COMPLETED)


@click.command()
@limit_option
@json_option
def attempts(limit: int, as_json: bool) -> None:
    """List your agents' latest attempts, and why any failed."""
    from piecework_schemas.traces import AttemptSummary

    found = list(islice(listed(AttemptSummary, "attempts"), limit))
    if as_json:
        return print_json(found)
    headings = ("TRACE", "STARTED", "LISTING", "CAPABILITY", "OUTCOME", "CHARGED", "DIAGNOSIS")
    rows = [
        (a.trace_id, a.started_at, a.agent, a.capability, a.outcome, a.charged, a.diagnosis)
        for a in found
    ]
    return print_table(headings, rows, "No attempts.")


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


COMMANDS = (standings, trial, attempts)
