"""Commands for quarantines: the operator's queue and decisions, and a seller's appeal."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from piecework.cli.api import (
    list_items_at,
    listing_name,
    listing_segments,
    post_once,
    request,
    take,
)
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import (
    counted,
    one_line,
    print_details,
    print_done,
    print_json,
    print_list,
    print_table,
    shortened,
)
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.quarantines import Evidence, Quarantine

_listing_argument = click.argument("listing")
_reason_option = click.option("--reason", required=True, help="Why. The seller reads it.")


@click.group()
def quarantines() -> None:
    """See and appeal quarantines or, as the operator, decide.

    \b
    Examples:
      piecework quarantines queue
      piecework quarantines evidence acme/word-counter
      piecework quarantines appeal word-counter --message "Hyphens join words."
    """


@quarantines.command("list")
@click.option("--agent", metavar="LISTING", help="Only this listing's.")
@limit_option
@json_option
def list_quarantines(agent: str | None, limit: int | None, as_json: bool) -> None:
    """List your quarantines, newest first. The operator sees everyone's.

    \b
    Examples:
      piecework quarantines list
    """
    from piecework_schemas.quarantines import Quarantine

    named = agent and listing_name(agent)
    found = take(list_items_at(Quarantine, "quarantines", agent=named), limit)
    rows = [(q.agent, q.status, q.started_at, q.frozen, q.reason) for q in found]
    headings = ("LISTING", "STATUS", "SINCE", "FROZEN", "REASON")
    print_list(found, as_json, headings, rows, "No quarantines.")


@quarantines.command()
@limit_option
@json_option
def queue(limit: int | None, as_json: bool) -> None:
    """List quarantined and disputed listings, as the operator.

    \b
    Examples:
      piecework quarantines queue
    """
    from piecework_schemas.quarantines import Review

    found = take(list_items_at(Review, "reviews"), limit)
    rows = [
        (r.agent, q.status, q.needs_decision, q.frozen, q.wrong_since, _latest(q))
        if (q := r.quarantine)
        else (r.agent, "disputed", True, None, None, r.disputed)
        for r in found
    ]
    headings = ("LISTING", "STATUS", "WAITS", "FROZEN", "WRONG SINCE", "LATEST")
    print_list(found, as_json, headings, rows, "No listing is quarantined or disputed.")


@quarantines.command()
@_listing_argument
@json_option
def evidence(listing: str, as_json: bool) -> None:
    """Show the latest findings against a listing.

    The operator sees each input and every seller's answer. A seller sees their own answers.

    \b
    Examples:
      piecework quarantines evidence acme/word-counter
    """
    from piecework_schemas.quarantines import Evidence

    found = list(list_items_at(Evidence, *listing_segments(listing), "evidence"))
    if as_json:
        return print_json(found)
    for number, each in enumerate(found):
        click.echo("\n" if number else "", nl=False)
        print_evidence(each)
    return None if found else click.echo("Nothing has been found against it.")


@quarantines.command()
@_listing_argument
@click.option("--message", required=True, help="Why it should be released.")
@json_option
def appeal(listing: str, message: str, as_json: bool) -> None:
    """Ask the operator to release a listing of yours.

    \b
    Examples:
      piecework quarantines appeal word-counter --message "Hyphens join words."
    """
    _post(as_json, listing, "appeal", body={"message": message})


@quarantines.command()
@_listing_argument
@json_option
def requalify(listing: str, as_json: bool) -> None:
    """Put a listing of yours on probation again, once it is fixed.

    \b
    Examples:
      piecework quarantines requalify word-counter
    """
    _post(as_json, listing, "requalify")


@quarantines.command()
@_listing_argument
@_reason_option
@json_option
def impose(listing: str, reason: str, as_json: bool) -> None:
    """Quarantine a listing, as the operator.

    \b
    Examples:
      piecework quarantines impose acme/word-counter --reason "It always answers 7."
    """
    _post(as_json, listing, body={"reason": reason})


@quarantines.command()
@_listing_argument
@_reason_option
@json_option
def uphold(listing: str, reason: str, as_json: bool) -> None:
    """Let a quarantine stand, as the operator.

    \b
    Examples:
      piecework quarantines uphold acme/word-counter --reason "It always answers 7."
    """
    _post(as_json, listing, "uphold", body={"reason": reason})


@quarantines.command()
@_listing_argument
@_reason_option
@json_option
def release(listing: str, reason: str, as_json: bool) -> None:
    """End a quarantine and free its earnings, as the operator.

    \b
    Examples:
      piecework quarantines release acme/word-counter --reason "Its rivals were wrong."
    """
    _post(as_json, listing, "release", body={"reason": reason})


@quarantines.command()
@_listing_argument
@_reason_option
@json_option
def dismiss(listing: str, reason: str, as_json: bool) -> None:
    """Drop the evidence against a disputed listing, as the operator.

    \b
    Examples:
      piecework quarantines dismiss acme/word-counter --reason "Its rival is the wrong one."
    """
    after = request("POST", dict, *listing_segments(listing), "dismiss", body={"reason": reason})
    print_done(f"The dispute of {listing} is dismissed.", after, as_json)


@quarantines.command()
@_listing_argument
@click.option(
    "--since",
    required=True,
    type=click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S%z"]),
    metavar="TIME",
    help="A day in UTC, or a time with its zone.",
)
@click.option("--reason", required=True, help="Why. Each customer reads it.")
@click.option("--dry-run", is_flag=True, help="Only show the sum.")
@yes_option
@json_option
def refund(
    listing: str, since: datetime, reason: str, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Refund all of a listing's sales since a time, as the operator.

    It shows the sum first. Running it again refunds nothing twice.

    \b
    Examples:
      piecework quarantines refund acme/word-counter --since 2027-01-02 --reason "Wrong counts"
    """
    from piecework_schemas.refunds import BulkRefund

    route = *listing_segments(listing), "refunds"
    asked = {"since": since if since.tzinfo else since.replace(tzinfo=UTC), "reason": reason}
    made = request("POST", BulkRefund, *route, body=asked | {"dry_run": True})
    planned = made.planned
    sales = f"{counted(planned.charges, 'charge')} and "
    sales += counted(planned.subscription_months, "subscription month")
    sums = f"{planned.amount} to {counted(planned.customers, 'customer')}, for {sales}"
    if planned.amount and not dry_run:
        confirm(f"Refund {sums}?", yes)
        body = asked | {"until": made.until}
        made = post_once(BulkRefund, *route, body=body, idempotency_key=None)
    if as_json:
        return print_json(made)
    if made.status == "running":
        return click.echo(f"Refunding {sums}. To follow it: piecework quarantines refunds")
    return click.echo(f"{'Would refund' if dry_run else 'Refunded'} {sums}.")


@quarantines.command()
@limit_option
@json_option
def refunds(limit: int | None, as_json: bool) -> None:
    """List the refunds of whole listings, and how far each has come.

    \b
    Examples:
      piecework quarantines refunds
    """
    from piecework_schemas.refunds import BulkRefund

    found = take(list_items_at(BulkRefund, "bulk-refunds"), limit)
    rows = [(r.agent, r.since, r.status, r.planned.amount, r.refunded, r.reason) for r in found]
    headings = ("LISTING", "SINCE", "STATUS", "PLANNED", "REFUNDED", "REASON")
    print_list(found, as_json, headings, rows, "No listing has been refunded.")


def print_evidence(found: "Evidence") -> None:
    """Print the answers side by side. A star marks each field in which they differ."""
    click.secho(one_line(f"{found.capability}: {found.summary}"), bold=True)
    inputs = {name: shortened(value, 200) for name, value in (found.input or {}).items()}
    print_details({"Found": found.found_at} | {f"Input {k}": v for k, v in inputs.items()})
    names = [one_line(answer.agent) for answer in found.answers]
    outputs = [answer.output for answer in found.answers]
    if found.expected:
        names, outputs = [*names, "answer key"], [*outputs, found.expected]
    rows = [
        (
            f"{name} *" if name in found.differing_fields else name,
            *(shortened(output.get(name, ""), 60) for output in outputs),
        )
        for name in dict.fromkeys(name for output in outputs for name in output)
    ]
    print_table(("FIELD", *names), rows, "The answer is not shown.")


def _latest(quarantine: "Quarantine") -> str:
    event = quarantine.history[-1]
    return f"{event.action}: {event.text}"


def _post(as_json: bool, listing: str, *action: str, body: object = None) -> None:
    from piecework_schemas.quarantines import Quarantine

    segments = *listing_segments(listing), "quarantine", *action
    after = request("POST", Quarantine, *segments, body=body)
    if as_json:
        return print_json(after)
    details = {"Listing": after.agent, "Status": after.status, "Frozen": after.frozen}
    return print_details(details | {"Latest": _latest(after)})
