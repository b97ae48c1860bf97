"""Commands for paying in by card, and for comparing the books with Stripe."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import list_items_at, post_once, request, take
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import (
    FILE,
    account_option,
    idempotency_option,
    json_option,
    limit_option,
    yes_option,
)
from piecework.cli.output import one_line, print_details, print_json, print_list
from piecework.cli.terminal import confirm, show_progress

if TYPE_CHECKING:
    from piecework_schemas.topups import Reconciliation, TopUp


@click.group()
def topups() -> None:
    """Add to your wallet by card.

    \b
    Examples:
      piecework topups create 20
      piecework topups refund TOPUP_ID --amount 5
    """


@topups.command()
@click.argument("amount")
@idempotency_option
@json_option
def create(amount: str, idempotency_key: str | None, as_json: bool) -> None:
    """Open a top-up, and print the address at which to pay it.

    \b
    Examples:
      piecework topups create 20
    """
    from piecework_schemas.topups import TopUp

    made = post_once(TopUp, "topups", body={"amount": amount}, idempotency_key=idempotency_key)
    _print_topup(made, as_json)


@topups.command()
@click.argument("topup_id")
@json_option
def show(topup_id: str, as_json: bool) -> None:
    """Show how a top-up stands.

    \b
    Examples:
      piecework topups show TOPUP_ID
    """
    from piecework_schemas.topups import TopUp

    _print_topup(request("GET", TopUp, "topups", topup_id), as_json)


@topups.command()
@click.argument("topup_id")
@click.argument("file", type=FILE, required=False)
@json_option
def receipt(topup_id: str, file: str | None, as_json: bool) -> None:
    """Show a paid top-up's receipt, or save it as a PDF.

    \b
    Examples:
      piecework topups receipt TOPUP_ID
      piecework topups receipt TOPUP_ID receipt.pdf
    """
    from piecework.cli import transfers
    from piecework_schemas.topups import TopUpReceipt

    if file:
        return transfers.download(file, as_json, "topups", topup_id, "receipt", "pdf")
    found = request("GET", TopUpReceipt, "topups", topup_id, "receipt")
    if as_json:
        return print_json(found)
    return print_details(
        {
            "Number": found.number,
            "Issued by": found.issuer.name,
            "Issued to": found.customer.name,
            "Amount": f"{found.amount} {found.currency}",
            "Paid": found.paid_at,
        }
    )


@topups.command("list")
@account_option
@limit_option
@json_option
def list_topups(account: str | None, limit: int | None, as_json: bool) -> None:
    """List your top-ups, newest first.

    \b
    Examples:
      piecework topups list
    """
    from piecework_schemas.topups import TopUp

    found = take(list_items_at(TopUp, "topups", account=account), limit)
    headings = ("ID", "CREATED", "STATUS", "AMOUNT", "REFUNDED", "DISPUTED")
    rows = [(t.id, t.created_at, t.status, t.amount, t.refunded, t.disputed) for t in found]
    print_list(found, as_json, headings, rows, "No top-ups.")


@topups.command()
@click.argument("topup_id")
@click.option("--amount", metavar="AMOUNT", help="By default, all that can be refunded.")
@idempotency_option
@yes_option
@json_option
def refund(
    topup_id: str, amount: str | None, idempotency_key: str | None, yes: bool, as_json: bool
) -> None:
    """Send unspent money back to the card, as the operator.

    \b
    Examples:
      piecework topups refund TOPUP_ID --amount 5
    """
    from piecework_schemas.topups import CardRefund

    confirm(f"Send {amount or 'all that is left'} of {topup_id} back to the card?", yes)
    segments = ("topups", topup_id, "refunds")
    made = post_once(
        CardRefund, *segments, body={"amount": amount}, idempotency_key=idempotency_key
    )
    if as_json:
        return print_json(made)
    return print_details({"Id": made.id, "Amount": made.amount, "Status": made.status})


@topups.command()
@click.argument("topup_id")
@limit_option
@json_option
def refunds(topup_id: str, limit: int | None, as_json: bool) -> None:
    """List a top-up's refunds, newest first.

    \b
    Examples:
      piecework topups refunds TOPUP_ID
    """
    from piecework_schemas.topups import CardRefund

    found = take(list_items_at(CardRefund, "topups", topup_id, "refunds"), limit)
    rows = [(each.id, each.created_at, each.status, each.amount) for each in found]
    print_list(found, as_json, ("ID", "CREATED", "STATUS", "AMOUNT"), rows, "No refunds.")


@topups.command()
@json_option
def terms(as_json: bool) -> None:
    """Say whether this marketplace takes cards, and for what amounts.

    \b
    Examples:
      piecework topups terms
    """
    from piecework_schemas.topups import PaymentSetup

    setup = request("GET", PaymentSetup, "payments")
    if as_json:
        return print_json(setup)
    click.echo(one_line(setup.summary))
    return print_details(
        {
            "Currency": setup.currency,
            "Minimum": setup.topup_minimum,
            "Maximum": setup.topup_maximum,
            "In steps of": setup.topup_step,
        }
    )


@click.command()
@click.option("--days", type=int, metavar="N", help="How far to look back. By default, 180.")
@json_option
def reconcile(days: int | None, as_json: bool) -> None:
    """Compare the books with Stripe, as the operator.

    Posts what missed webhooks left out. Exits with 1 on any difference, fixed or not.

    \b
    Examples:
      piecework reconcile --days 30
    """
    from piecework_schemas.topups import Reconciliation

    with show_progress("Comparing the books with Stripe"):
        outcome = request("POST", Reconciliation, "reconciliations", days=days)
    if as_json:
        print_json(outcome)
    else:
        _print_differences(outcome)
    if not outcome.ok:
        raise click.exceptions.Exit(ExitCode.REFUSED)


def _print_topup(topup: "TopUp", as_json: bool) -> None:
    if as_json:
        return print_json(topup)
    return print_details(
        {
            "Id": topup.id,
            "Account": topup.account,
            "Amount": f"{topup.amount} {topup.currency}",
            "Status": topup.status,
            "Pay at": topup.url,
            "Paid": topup.paid_at,
            "Receipt": topup.receipt_number,
            "Refunded": topup.refunded or None,
            "Disputed": topup.disputed or None,
        }
    )


def _print_differences(outcome: "Reconciliation") -> None:
    for each in outcome.differences:
        label = click.style("Fixed:" if each.mended else "Difference:", fg="red")
        click.echo(f"{label} {one_line(each.subject)}: {one_line(each.detail)}")
    since = f"since {outcome.since:%Y-%m-%d}"
    if outcome.ok:
        click.secho(f"The books agree with Stripe {since}.", fg="green")
    else:
        click.secho(f"Differences from Stripe {since}: {outcome.found:,}.", fg="red")
