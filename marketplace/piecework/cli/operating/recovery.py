"""The operator's commands for confirming payouts and keys after a restore."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import first, listed, request
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import one_line, print_json, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.recovery import Recovery

_PAYOUT_STEPS = """
Payouts wait, because earnings that were paid since look unpaid.
  1. See the payments that are known to be missing: piecework recovery payouts --all
  2. Compare them with your bank's statement. Book any other payment with:
       piecework payouts record ACCOUNT AMOUNT --reference REFERENCE --advance
  3. Book the known ones, and let payouts go again: piecework recovery confirm-payouts"""
_KEY_STEPS = """
Restored keys and passwords can read, buy and sell, but cannot manage an account.
  1. If you replaced the operator's key since, replace it again.
  2. Ask your users which keys they revoked and which passwords they changed since, and
     suspend again whom you had suspended. See every key with: piecework recovery keys --all
  3. End that access, and trust the rest:
       piecework recovery confirm-keys --revoke KEY_ID --clear-password ACCOUNT"""


@click.group()
def recovery() -> None:
    """Confirm payouts and keys after a restore, as the operator.

    \b
    Examples:
      piecework recovery show
      piecework recovery confirm-payouts
      piecework recovery confirm-keys --revoke KEY_ID
    """


@recovery.command()
@json_option
def show(as_json: bool) -> None:
    """Say what still waits for you, and how to confirm it.

    \b
    Examples:
      piecework recovery show
    """
    from piecework_schemas.recovery import Recovery

    (print_json if as_json else print_recovery)(request("GET", Recovery, "recovery"))


@recovery.command("payouts")
@limit_option
@json_option
def list_payouts(limit: int | None, as_json: bool) -> None:
    """List the payments that Stripe or the recovery log has, and the books lack.

    \b
    Examples:
      piecework recovery payouts
    """
    _print_lost_payouts(limit, as_json)


@recovery.command("confirm-payouts")
@click.option("--leave-out", multiple=True, metavar="REFERENCE", help="Do not book this payment.")
@yes_option
@json_option
def confirm_payouts(leave_out: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Book the known lost payouts, and let runs pay again.

    \b
    Examples:
      piecework recovery confirm-payouts
    """
    question = "Is every payment since the backup either listed here or recorded again?"
    confirm(question, yes, lambda: _print_lost_payouts(None, as_json=False))
    _confirm("payouts", {"leave_out": leave_out}, as_json)


@recovery.command("keys")
@limit_option
@json_option
def list_keys(limit: int | None, as_json: bool) -> None:
    """List every account's keys that wait for your confirmation.

    \b
    Examples:
      piecework recovery keys --all
    """
    from piecework_schemas.recovery import RestoredKey

    found = first(listed(RestoredKey, "recovery", "keys"), limit)
    if as_json:
        return print_json(found)
    rows = [(key.id, key.account, key.name, ", ".join(key.scopes), key.created_at) for key in found]
    return print_table(("ID", "ACCOUNT", "NAME", "SCOPES", "CREATED"), rows, "No key waits.")


@recovery.command("confirm-keys")
@click.option("--revoke", multiple=True, metavar="KEY_ID", help="Revoke it, and the keys it made.")
@click.option(
    "--clear-password",
    "clear_passwords",
    multiple=True,
    metavar="ACCOUNT",
    help="Remove its password. Its owner then needs a sign-in link.",
)
@yes_option
@json_option
def confirm_keys(yes: bool, as_json: bool, **body: tuple[str, ...]) -> None:
    """Revoke the named keys and passwords, and let the rest manage again.

    \b
    Examples:
      piecework recovery confirm-keys --revoke KEY_ID --clear-password acme
    """
    confirm("Trust every other key and password that came back with the restore?", yes)
    _confirm("keys", body, as_json)


def print_recovery(status: "Recovery") -> None:
    if status.payouts_confirmed and status.keys_confirmed:
        return click.echo("No restore waits for you.")
    click.echo(f"The books lack whatever happened after {one_line(status.restored_to)}.")
    if not status.payouts_confirmed:
        click.echo(_PAYOUT_STEPS)
    return None if status.keys_confirmed else click.echo(_KEY_STEPS)


def _confirm(what: str, body: object, as_json: bool) -> None:
    from piecework_schemas.recovery import Recovery

    status = request("POST", Recovery, "recovery", what, "confirm", body=body)
    if as_json:
        return print_json(status)
    click.echo(f"The {what} are confirmed.")
    return print_recovery(status)


def _print_lost_payouts(limit: int | None, as_json: bool) -> None:
    from piecework_schemas.recovery import LostPayout

    found = first(listed(LostPayout, "recovery", "payouts"), limit)
    if as_json:
        return print_json(found)
    rows = [(x.account or "unknown", x.amount, x.reference, x.destination) for x in found]
    headings = ("ACCOUNT", "AMOUNT", "REFERENCE", "STRIPE ACCOUNT")
    return print_table(headings, rows, "No payment is known to be missing.")
