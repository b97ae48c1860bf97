"""Commands for billing details, the automatic top-up, and a refund of one's wallet."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, request
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import json_option, yes_option
from piecework.cli.output import print_details, print_json, print_list
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.topups import AutoTopUp


@click.group()
def billing() -> None:
    """Your billing details, automatic top-up and unused money.

    \b
    Examples:
      piecework billing details --legal-name "Alice Ltd" --tax-id GB123456789
      piecework billing auto-topup --threshold 5 --amount 20 --monthly-limit 100
    """


@billing.command()
@click.option("--legal-name", metavar="NAME", help="By default, the account's name.")
@click.option("--address", multiple=True, metavar="LINE", help="Once for each line.")
@click.option("--tax-id", metavar="ID", help="Such as a VAT number.")
@json_option
def details(address: tuple[str, ...], as_json: bool, **given: str | None) -> None:
    """Show or change whom your receipts and statements are made out to. "" removes a part.

    \b
    Examples:
      piecework billing details --address "1 High Street" --address "London N1 1AA"
    """
    from msgspec.structs import asdict

    from piecework_schemas.accounts import BillingDetails

    given["address"] = "\n".join(address) if address else None
    found = request("GET", BillingDetails, "account", "billing")
    if changes := {name: text or None for name, text in given.items() if text is not None}:
        found = connect().set_billing_details(**asdict(found) | changes)
    if as_json:
        return print_json(found)
    lines = ", ".join((found.address or "").splitlines())
    shown = {"Legal name": found.legal_name, "Address": lines, "Tax ID": found.tax_id}
    return print_details({label: text or "not set" for label, text in shown.items()})


@billing.command("auto-topup")
@click.option("--threshold", metavar="AMOUNT", help="Top up when the wallet is below this.")
@click.option("--amount", metavar="AMOUNT", help="What to add each time.")
@click.option("--monthly-limit", metavar="AMOUNT", help="The most to charge in a month.")
@click.option("--new-card", is_flag=True, help="Save another card.")
@click.option("--off", is_flag=True, help="Turn it off, and remove the card.")
@yes_option
@json_option
def auto_topup(new_card: bool, off: bool, yes: bool, as_json: bool, **terms: str) -> None:
    """Show your automatic top-up, or turn it on or off.

    \b
    Examples:
      piecework billing auto-topup --threshold 5 --amount 20 --monthly-limit 100
      piecework billing auto-topup --off
    """
    if new_card or any(terms.values()):
        if off or not all(terms.values()):
            raise click.UsageError("Give --threshold, --amount and --monthly-limit, or --off.")
        question = (
            "Allow your card to be charged {amount} whenever your wallet is below {threshold}"
        )
        confirm(f"{question}, up to {{monthly_limit}} a month?".format(**terms), yes)
        connect().set_auto_topup(**terms, consent=True, new_card=new_card)
    elif off:
        connect().turn_off_auto_topup()
    (print_json if as_json else _print_auto_topup)(connect().auto_topup())


@billing.command()
@yes_option
@json_option
def refund(yes: bool, as_json: bool) -> None:
    """Send your unused money back to the cards that paid it.

    \b
    Examples:
      piecework billing refund
    """
    from piecework_schemas.accounts import ClosingCheck

    if amount := request("GET", ClosingCheck, "account", "closing").refundable:
        confirm(f"Send {amount} back to your card?", yes)
    made = connect().refund_wallet().refunds
    rows = [(each.id, each.topup, each.status, each.amount) for each in made]
    print_list(made, as_json, ("ID", "TOP-UP", "STATUS", "AMOUNT"), rows, "No refunds.")
    if any(each.status == "failed" for each in made):
        raise click.exceptions.Exit(ExitCode.REFUSED)


def _print_auto_topup(shown: "AutoTopUp") -> None:
    print_details(
        {
            "Status": shown.status,
            "Reason": shown.reason,
            "Save a card at": shown.url,
            "Card": shown.card,
            "Threshold": shown.threshold,
            "Amount": shown.amount,
            "Monthly limit": shown.monthly_limit,
            "Charged this month": shown.charged_this_month,
        }
    )
