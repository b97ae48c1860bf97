"""The `agents` commands: browsing listings, and managing and monitoring one's own."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, list_items_at, listing_name, listing_segments, request, take
from piecework.cli.catalog import editing, releases
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import one_line, print_json, print_list, print_table, printable
from piecework.cli.terminal import show_progress

if TYPE_CHECKING:
    from piecework_schemas.listings import Activity, Standings, Stretch, Trial

if TYPE_CHECKING:
    from piecework_schemas.listings import Listing


@click.group()
def agents() -> None:
    """Browse the catalog, and look after your own listings.

    A listing is named ACCOUNT/NAME. For one of your own, NAME is enough.

    \b
    Examples:
      piecework agents list --capability page.extract
      piecework agents standings word-counter
      piecework agents pause word-counter
    """


for _command in (*editing.COMMANDS, *releases.COMMANDS):
    agents.add_command(_command)


@agents.command("list")
@click.option("--capability", metavar="ID", help="Only listings that offer this.")
@click.option("--account", metavar="NAME", help="Only this seller's listings.")
@click.option("--category", metavar="NAME", help="Only listings in this category.")
@limit_option
@json_option
def list_agents(
    capability: str | None,
    account: str | None,
    category: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the capabilities on offer, with their base fees.

    \b
    Examples:
      piecework agents list
      piecework agents list --capability page.extract
    """
    from piecework.cli.catalog.listings import accuracy_of, state_of

    found = take(
        connect().listings(capability=capability, account=account, category=category), limit
    )
    rows = [
        (
            listing.name,
            listing.version,
            state_of(listing),
            offer.id,
            offer.price.base,
            accuracy_of(listing.scores.get(offer.id)),
        )
        for listing in found
        for offer in listing.capabilities
        if capability in (None, offer.id)
    ]
    print_list(
        found,
        as_json,
        ("LISTING", "VERSION", "STATE", "CAPABILITY", "BASE", "ACCURACY"),
        rows,
        "No listings.",
    )


@agents.command()
@click.argument("listing")
@json_option
def show(listing: str, as_json: bool) -> None:
    """Show a listing, with its capabilities, prices and scores.

    \b
    Examples:
      piecework agents show acme/page-reader
    """
    from piecework.cli.catalog.listings import print_listing

    (print_json if as_json else print_listing)(connect().listing(listing_name(listing)))


@agents.command()
@click.argument("listing")
@limit_option
@json_option
def versions(listing: str, limit: int | None, as_json: bool) -> None:
    """List every version that a listing has had, with its state and its share of the tasks.

    A version that is `waiting` is not ready yet, and one on `standby` gets the steps that the
    serving one fails. One that is `earlier`, `failed` or `rolled_back` gets only tasks that name
    it, and one that is `retired` gets none.

    \b
    Examples:
      piecework agents versions acme/page-reader
    """
    found = take(connect().versions(listing_name(listing)), limit)
    rows = [
        (
            v.version,
            v.state,
            f"{v.share}%",
            v.published_at,
            [c.id for c in v.capabilities],
            v.reason,
        )
        for v in found
    ]
    headings = ("VERSION", "STATE", "SHARE", "PUBLISHED", "CAPABILITIES", "REASON")
    print_list(found, as_json, headings, rows, "No versions.")


@agents.command()
@click.argument("listing")
@json_option
def pause(listing: str, as_json: bool) -> None:
    """Stop new tasks from reaching a listing of yours.

    \b
    Examples:
      piecework agents pause page-reader
    """
    (print_json if as_json else _print_status)(connect().pause(listing_name(listing)))


@agents.command()
@click.argument("listing")
@json_option
def resume(listing: str, as_json: bool) -> None:
    """Let tasks reach a paused listing again.

    \b
    Examples:
      piecework agents resume page-reader
    """
    (print_json if as_json else _print_status)(connect().resume(listing_name(listing)))


@agents.command()
@click.argument("listing")
@limit_option
@json_option
def instances(listing: str, limit: int | None, as_json: bool) -> None:
    """List the running instances of a listing of yours, with their health.

    \b
    Examples:
      piecework agents instances page-reader
    """
    from piecework_schemas.listings import Instance

    found = take(list_items_at(Instance, *listing_segments(listing), "instances"), limit)
    rows = [(each.id, each.version, each.status, each.running, each.capacity) for each in found]
    headings = ("ID", "VERSION", "STATUS", "RUNNING", "CAPACITY")
    print_list(found, as_json, headings, rows, "No instance is running.")


@agents.command()
@click.argument("listing")
@json_option
def standings(listing: str, as_json: bool) -> None:
    """Show where a listing of yours ranks, and what would move it.

    \b
    Examples:
      piecework agents standings page-reader
    """
    from piecework_schemas.listings import Standings

    found = list(list_items_at(Standings, *listing_segments(listing), "standings"))
    (print_json if as_json else _print_standings)(found)


@agents.command()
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
    from piecework_schemas.listings import Trial

    with show_progress("Running the examples"):
        result = request("POST", Trial, *listing_segments(listing), "trial", body=asked)
    (print_json if as_json else _print_trial)(result)
    if not result.passed:
        raise click.exceptions.Exit(ExitCode.NOT_COMPLETED)


@agents.command()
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
    from piecework_schemas.listings import Activity

    found = request("GET", Activity, *listing_segments(listing), "activity", period=period)
    (print_json if as_json else _print_activity)(found)


@agents.command()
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
    found = take(list_items_at(AttemptSummary, *whose, "attempts", only=only), limit)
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
        click.echo(f"\n{hint}\nFor its log: piecework agents logs --attempt {failed.id}", err=True)
    return None


@agents.command()
@click.argument("listing", required=False)
@click.option("--attempt", metavar="ATTEMPT_ID", help="Only this attempt's log.")
@limit_option
@json_option
def logs(listing: str | None, attempt: str | None, limit: int | None, as_json: bool) -> None:
    """Show the logs and tracebacks of your agents' latest attempts, or of one listing's.

    \b
    Examples:
      piecework agents logs page-reader
      piecework agents logs --attempt ATTEMPT_ID
    """
    from piecework_schemas.traces import AttemptLog, AttemptSummary

    if attempt:
        headings = {attempt: attempt}
    else:
        whose = listing_segments(listing) if listing else ()
        found = take(list_items_at(AttemptSummary, *whose, "attempts"), limit)
        headings = {a.id: one_line([a.id, a.started_at, a.capability, a.outcome]) for a in found}
    read = (AttemptLog(id, connect().attempt_log(id)) for id in reversed(headings))
    written = [log for log in read if log.text]
    if as_json:
        return print_json(written)
    for log in written:
        click.echo(f"{click.style(headings[log.id], bold=True)}\n{printable(log.text)}")
    return None if written else click.echo("Nothing was logged.")


def _print_status(listing: "Listing") -> None:
    click.echo(f"{listing.name} is {listing.status}.")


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
            rank = f"{place.rank} of {place.among}" if place.rank else "out for now"
            click.echo(f"  {place.prefer}: {rank}")
            for advice in place.advice:
                click.echo(f"    {one_line(advice)}")


def _print_trial(result: "Trial") -> None:
    rows = [(r.capability, r.example, r.status, r.seconds, r.detail) for r in result.results]
    print_table(("CAPABILITY", "EXAMPLE", "STATUS", "SECONDS", "DETAIL"), rows, "No examples ran.")
    verdict = "passed" if result.passed else "did not pass"
    click.echo(f"\n{one_line(result.agent)} {one_line(result.version)} {verdict}.")
