"""Commands for earnings and payouts."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, list_items_at, post_once, request, take
from piecework.cli.options import (
    account_option,
    idempotency_option,
    json_option,
    limit_option,
    yes_option,
)
from piecework.cli.output import print_details, print_json, print_list, print_table, print_warning
from piecework.cli.terminal import confirm, show_progress

if TYPE_CHECKING:
    from piecework_schemas.payouts import Payout, Run, RunLine

_BEGIN = "To be paid, run: piecework payouts onboard --email ADDRESS --country CODE"
_ASK_OPERATOR = "Stripe will not pay you. Ask the operator to pay you directly."
_NEXT_STEPS = {
    "none": _BEGIN,
    "closed": _BEGIN,
    "opening": "Stripe's answer was lost. Run again: piecework payouts onboard",
    "restricted": "Stripe wants more from you. For its form, run: piecework payouts onboard",
    "pending": "Stripe is checking what you gave it. Look again later.",
    "rejected": _ASK_OPERATOR,
    "unsupported": _ASK_OPERATOR,
}


@click.group()
def payouts() -> None:
    """Be paid your earnings or, as the operator, pay them out.

    \b
    Examples:
      piecework payouts earnings
      piecework payouts onboard --email dev@example.com --country US
      piecework payouts run --dry-run
      piecework payouts record acme 120.00 --reference "Wire 2041"
    """


@payouts.command()
@account_option
@json_option
def earnings(account: str | None, as_json: bool) -> None:
    """Show what is waiting, and what is payable.

    \b
    Examples:
      piecework payouts earnings
    """
    from piecework_schemas.payouts import Earnings

    owed = request("GET", Earnings, "earnings", account=account)
    if as_json:
        return print_json(owed)
    amounts = {"Earnings": owed.total, "Waiting": owed.waiting, "Payable": owed.payable}
    amounts |= {"Frozen by a quarantine": owed.frozen} if owed.frozen else {}
    amounts |= {"Under way": owed.under_way, "Minimum": owed.minimum}
    return print_details(
        {name: f"{amount} {owed.currency}" for name, amount in amounts.items()}
        | {
            "More payable on": owed.next_payable_at,
            "Method": owed.method,
            "Schedule": owed.schedule,
        }
    )


@payouts.command()
@click.option("--email", help="Where Stripe writes to you. Needed the first time.")
@click.option("--country", metavar="CODE", help="Such as US. Needed the first time.")
@click.option("--return-url", metavar="URL", help="Where Stripe sends you afterwards.")
@json_option
def onboard(as_json: bool, **body: str | None) -> None:
    """Print a link to Stripe's form, where you say how to pay you.

    \b
    Examples:
      piecework payouts onboard --email dev@example.com --country US
    """
    from piecework_schemas.payouts import OnboardingLink

    link = request("POST", OnboardingLink, "payout-account", "links", body=body)
    if as_json:
        return print_json(link)
    print_details({"Open": link.url, "Expires": link.expires_at})
    return click.echo("The link works once. Afterwards, run: piecework payouts status")


@payouts.command()
@account_option
@json_option
def status(account: str | None, as_json: bool) -> None:
    """Ask Stripe whether you can be paid.

    \b
    Examples:
      piecework payouts status
    """
    from piecework_schemas.payouts import PayoutAccount

    found = request("GET", PayoutAccount, "payout-account", account=account)
    if as_json:
        return print_json(found)
    details = {"Status": found.status, "Stripe account": found.stripe_account}
    step = _NEXT_STEPS.get(found.status)
    return print_details(details | {"Next": step and connect().site().with_contact(step)})


@payouts.command("list")
@account_option
@limit_option
@json_option
def list_payouts(account: str | None, limit: int | None, as_json: bool) -> None:
    """List the latest payouts.

    \b
    Examples:
      piecework payouts list --account acme
    """
    from piecework_schemas.payouts import Payout

    found = take(list_items_at(Payout, "payouts", account=account), limit)
    rows = [(p.id, p.created_at, p.account, p.amount, p.status, p.reference) for p in found]
    headings = ("ID", "CREATED", "ACCOUNT", "AMOUNT", "STATUS", "REFERENCE")
    print_list(found, as_json, headings, rows, "No payouts.")


@payouts.command()
@click.argument("payout_id")
@json_option
def show(payout_id: str, as_json: bool) -> None:
    """Show a payout.

    \b
    Examples:
      piecework payouts show PAYOUT_ID
    """
    from piecework_schemas.payouts import Payout

    (print_json if as_json else _print_payout)(request("GET", Payout, "payouts", payout_id))


@payouts.command("items")
@click.argument("payout_id")
@limit_option
@json_option
def list_items(payout_id: str, limit: int | None, as_json: bool) -> None:
    """List all that a payout is made of.

    \b
    Examples:
      piecework payouts items PAYOUT_ID --all
    """
    from piecework_schemas.payouts import PayoutItem

    found = take(list_items_at(PayoutItem, "payouts", payout_id, "items"), limit)
    rows = [
        (i.posted_at, i.kind, i.amount, i.task_id or i.reference, i.agent, i.plan or i.capability)
        for i in found
    ]
    print_list(
        found,
        as_json,
        ("POSTED", "KIND", "AMOUNT", "FOR", "AGENT", "CAPABILITY OR PLAN"),
        rows,
        "No items.",
    )


@payouts.command()
@click.argument("accounts", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="Pay every seller who is due.")
@click.option("--dry-run", is_flag=True, help="Say who would be paid, and pay nobody.")
@yes_option
@json_option
def run(accounts: tuple[str, ...], everyone: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Pay these sellers, or all, through Stripe, as the operator.

    Without Stripe, a dry run says who is due, and `payouts record` books what you pay.

    \b
    Examples:
      piecework payouts run --dry-run
      piecework payouts run acme
      piecework payouts run --all --yes
    """
    if (accounts and everyone) or not (accounts or everyone or dry_run):
        raise click.UsageError("Either name the accounts to pay, or give --all.")
    at_most = None

    def preview() -> None:
        nonlocal at_most
        _print_run(shown := _run(accounts, dry_run=True))
        at_most = {line.account: line.amount for line in shown.lines if not line.skipped}

    if not dry_run:
        confirm("Send the money?", yes, preview)
    (print_json if as_json else _print_run)(_run(accounts, dry_run=dry_run, at_most=at_most))


@payouts.command()
@click.argument("account")
@click.argument("amount")
@click.option("--reference", required=True, help="Such as the bank's number for the payment.")
@click.option("--advance", is_flag=True, help="Allow more than is payable.")
@idempotency_option
@json_option
def record(account: str, idempotency_key: str | None, as_json: bool, **body: object) -> None:
    """Book what you paid a seller outside the marketplace, as the operator.

    \b
    Examples:
      piecework payouts record acme 120.00 --reference "Wire 2041"
    """
    payout = _book(("accounts", account, "payouts"), body, idempotency_key)
    (print_json if as_json else _print_payout)(payout)


@payouts.command("return")
@click.argument("payout_id")
@click.option("--reason", required=True, help="Why it came back, for the books.")
@click.option("--amount", metavar="AMOUNT", help="How much came back, if not all.")
@idempotency_option
@json_option
def record_return(
    payout_id: str, idempotency_key: str | None, as_json: bool, **body: object
) -> None:
    """Book that a manual payout came back, as the operator.

    \b
    Examples:
      piecework payouts return PAYOUT_ID --reason "The account is closed"
    """
    payout = _book(("payouts", payout_id, "returns"), body, idempotency_key)
    (print_json if as_json else _print_payout)(payout)


def _run(accounts: tuple[str, ...], *, dry_run: bool, at_most: object = None) -> "Run":
    from piecework_schemas.payouts import Run

    body = {"accounts": accounts or None, "dry_run": dry_run, "at_most": at_most}
    with show_progress("Adding up" if dry_run else "Paying"):
        return request("POST", Run, "payout-runs", body=body)


def _book(segments: tuple[str, ...], body: object, idempotency_key: str | None) -> "Payout":
    from piecework_schemas.payouts import Payout

    return post_once(Payout, *segments, body=body, idempotency_key=idempotency_key)


def _print_payout(payout: "Payout") -> None:
    print_details(
        {
            "Id": payout.id,
            "Account": payout.account,
            "Status": payout.status,
            "Carried in": payout.carried_in,
            "Earned": payout.earned,
            "Carried over": payout.carried_over,
            "Amount": f"{payout.amount} {payout.currency}",
            "Returned": payout.returned or None,
            "Reference": payout.reference,
            "Error": payout.error,
        }
    )


def _print_run(done: "Run") -> None:
    rows = [(x.account, x.amount, _outcome(x), x.payout and x.payout.id) for x in done.lines]
    print_table(("ACCOUNT", "AMOUNT", "OUTCOME", "PAYOUT"), rows, "Nobody has earnings.")
    click.echo(f"{'Would pay' if done.dry_run else 'Sent'} {done.total} {done.currency}.")
    if done.pending:
        click.echo(
            f"Stripe has not confirmed {done.pending} {done.currency}. It is tried again every "
            "few minutes, so do not pay it another way. See: piecework payouts list"
        )
    if done.failed:
        click.echo(f"Stripe refused {done.failed} {done.currency}, which is back in earnings.")
    for line in (line for line in done.lines if line.frozen):
        click.echo(f"A quarantine has frozen {line.frozen} {done.currency} of {line.account}'s.")
    if any(line.skipped == "below_minimum" for line in done.lines):
        click.echo("Income that still waits is left out: piecework payouts earnings --account NAME")
    for warning in done.warnings:
        print_warning(warning)


def _outcome(line: "RunLine") -> str:
    if line.skipped:
        return f"skipped: {line.skipped.replace('_', ' ')}"
    return line.payout.status if line.payout else "due"
