"""Commands for paying in by card, and for comparing the books with Stripe."""

from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import click

from piecework.cli.exits import Exit
from piecework.cli.marketplace import connect, request
from piecework.cli.output import (
    json_option,
    limit_option,
    one_line,
    print_facts,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from piecework_schemas.topups import Reconciliation, TopUp

T = TypeVar("T")

_key_option = click.option(
    "--idempotency-key", metavar="KEY", help="A repeat with this key does no more."
)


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
@_key_option
@json_option
def create(amount: str, idempotency_key: str | None, as_json: bool) -> None:
    """Open a top-up, and print the address at which to pay it."""
    from piecework_schemas.topups import TopUp

    _print_topup(_post_once(TopUp, "topups", amount=amount, key=idempotency_key), as_json)


@topups.command()
@click.argument("topup_id")
@json_option
def show(topup_id: str, as_json: bool) -> None:
    """Show how a top-up stands."""
    from piecework_schemas.topups import TopUp

    _print_topup(request("GET", TopUp, "topups", topup_id), as_json)


@topups.command("list")
@click.option("--account", metavar="NAME", help="Another account's. For the operator.")
@limit_option
@json_option
def list_topups(account: str | None, limit: int, as_json: bool) -> None:
    """List your top-ups, newest first."""
    from piecework.sdk.exchanges import path
    from piecework.sdk.paging import items
    from piecework_schemas.topups import TopUp

    found = list(islice(items(connect(), path("topups"), TopUp, account=account), limit))
    if as_json:
        return print_json(found)
    headings = ("ID", "CREATED", "STATUS", "AMOUNT", "REFUNDED", "DISPUTED")
    rows = [(t.id, t.created_at, t.status, t.amount, t.refunded, t.disputed) for t in found]
    return print_table(headings, rows, "No top-ups.")


@topups.command()
@click.argument("topup_id")
@click.option("--amount", metavar="AMOUNT", help="By default, all that can be refunded.")
@_key_option
@json_option
def refund(topup_id: str, amount: str | None, idempotency_key: str | None, as_json: bool) -> None:
    """Send unspent money back to the card. For the operator."""
    from piecework_schemas.topups import CardRefund

    made = _post_once(CardRefund, "topups", topup_id, "refunds", amount=amount, key=idempotency_key)
    if as_json:
        return print_json(made)
    return print_facts({"Id": made.id, "Amount": made.amount, "Status": made.status})


@topups.command()
@json_option
def terms(as_json: bool) -> None:
    """Say whether this marketplace takes cards, and for what amounts."""
    from piecework_schemas.topups import PaymentSetup

    setup = request("GET", PaymentSetup, "payments")
    if as_json:
        return print_json(setup)
    click.echo(one_line(setup.summary))
    return print_facts(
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
    """Compare the books with Stripe. For the operator.

    Posts what missed webhooks left out. Exits with 1 on any difference, mended or not.

    \b
    Example:
      piecework reconcile --days 30
    """
    from piecework_schemas.topups import Reconciliation

    outcome = request("POST", Reconciliation, "reconciliations", days=days)
    if as_json:
        print_json(outcome)
    else:
        _print_differences(outcome)
    if not outcome.ok:
        click.get_current_context().exit(Exit.REFUSED)


def _post_once(kind: type[T], *segments: str, amount: str | None, key: str | None) -> T:
    from piecework.sdk.exchanges import path
    from piecework.sdk.task_exchanges import checked_key

    body = {"amount": amount}
    return connect().request(
        "POST", path(*segments), kind, body=body, idempotency_key=checked_key(key)
    )


def _print_topup(topup: "TopUp", as_json: bool) -> None:
    if as_json:
        return print_json(topup)
    return print_facts(
        {
            "Id": topup.id,
            "Account": topup.account,
            "Amount": f"{topup.amount} {topup.currency}",
            "Status": topup.status,
            "Pay at": topup.url,
            "Paid": topup.paid_at,
            "Refunded": topup.refunded or None,
            "Disputed": topup.disputed or None,
        }
    )


def _print_differences(outcome: "Reconciliation") -> None:
    for each in outcome.differences:
        label = click.style("Mended:" if each.mended else "Difference:", fg="red")
        click.echo(f"{label} {one_line(each.subject)}: {one_line(each.detail)}")
    since = f"since {outcome.since:%Y-%m-%d}"
    if outcome.ok:
        click.secho(f"The books agree with Stripe {since}.", fg="green")
    else:
        click.secho(f"Differences from Stripe {since}: {outcome.found:,}.", fg="red")
