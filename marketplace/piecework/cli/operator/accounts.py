"""The operator's `accounts` and `oversight` commands."""

from types import NoneType

import click

from piecework.cli.account.profile import print_account, print_balance
from piecework.cli.api import connect, list_items_at, request, take
from piecework.cli.options import idempotency_option, json_option, limit_option
from piecework.cli.output import print_details, print_done, print_json, print_list

_subject_argument = click.argument("subject", metavar="ACCOUNT[/NAME]")


@click.group()
def accounts() -> None:
    """Open, find and credit accounts, as the operator.

    \b
    Examples:
      piecework accounts create acme
      piecework accounts credit acme 25.00 --reason "Invoice 17"
    """


@accounts.command()
@click.argument("name")
@click.option("--waiting", is_flag=True, help="Do not admit it as a seller yet.")
@json_option
def create(name: str, waiting: bool, as_json: bool) -> None:
    """Open an account, and print its first API key.

    \b
    Examples:
      piecework accounts create acme
    """
    from piecework_schemas.accounts import NewAccount

    account = request("POST", NewAccount, "accounts", body={"name": name, "admitted": not waiting})
    if as_json:
        return print_json(account)
    print_details({"Account": account.name, "Id": account.id, "API key": account.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@accounts.command("list")
@click.argument("name", required=False, metavar="[PART_OF_NAME]")
@click.option("--waiting", is_flag=True, help="Only the sellers who wait to be admitted.")
@limit_option
@json_option
def list_accounts(limit: int | None, as_json: bool, **filters: object) -> None:
    """List or find accounts, newest first.

    \b
    Examples:
      piecework accounts list acme
      piecework accounts list --waiting --all
    """
    from piecework_schemas.accounts import Account

    found = take(list_items_at(Account, "accounts", **filters), limit)
    rows = [(a.name, a.created_at, a.admitted, a.operator, a.suspension) for a in found]
    headings = ("ACCOUNT", "CREATED", "ADMITTED", "OPERATOR", "SUSPENDED FOR")
    print_list(found, as_json, headings, rows, "No accounts.")


@accounts.command()
@click.argument("account")
@click.argument("amount")
@click.option("--reason", default="Granted by the operator", help="Why, for the books.")
@idempotency_option
@json_option
def credit(
    account: str, amount: str, reason: str, idempotency_key: str | None, as_json: bool
) -> None:
    """Grant money to an account, and print its balance.

    \b
    Examples:
      piecework accounts credit acme 25.00 --reason "Invoice 17"
    """
    after = connect().credit(account, amount, reason, idempotency_key=idempotency_key)
    (print_json if as_json else print_balance)(after)


@accounts.command()
@click.argument("account")
@click.argument("amount")
@click.option("--reason", required=True, help="Why. It shows on the account's statement.")
@idempotency_option
@json_option
def debit(
    account: str, amount: str, reason: str, idempotency_key: str | None, as_json: bool
) -> None:
    """Take back credit that is neither spent nor held, and print the balance.

    \b
    Examples:
      piecework accounts debit acme 225.00 --reason "Invoice 17 was for 25.00"
    """
    after = connect().debit(account, amount, reason, idempotency_key=idempotency_key)
    (print_json if as_json else print_balance)(after)


@accounts.command("take-rate")
@click.argument("account")
@click.argument("percent")
@json_option
def take_rate(account: str, percent: str, as_json: bool) -> None:
    """Set your cut of one seller's earnings. PERCENT is a number, or `usual`.

    \b
    Examples:
      piecework accounts take-rate acme 10
      piecework accounts take-rate acme usual
    """
    from piecework_schemas.accounts import Account

    rate = {"take_percent": None if percent == "usual" else percent.removesuffix("%")}
    changed = request("PUT", Account, "accounts", account, "take-rate", body=rate)
    (print_json if as_json else print_account)(changed)


@click.group()
def oversight() -> None:
    """Admit, watch and suspend sellers, as the operator.

    \b
    Examples:
      piecework oversight admit acme
      piecework oversight high-billers
      piecework oversight suspend acme/page-reader --reason "It pads its usage."
    """


@oversight.command()
@click.argument("account")
@json_option
def admit(account: str, as_json: bool) -> None:
    """Let an account's listings get unpinned tasks.

    \b
    Examples:
      piecework oversight admit acme
    """
    after = request("POST", dict, "accounts", account, "admit")
    print_done(f"{account} is admitted.", after, as_json)


@oversight.command("withdraw-admission")
@click.argument("account")
@json_option
def withdraw_admission(account: str, as_json: bool) -> None:
    """Leave an account's listings only pinned tasks.

    \b
    Examples:
      piecework oversight withdraw-admission acme
    """
    after = request("POST", dict, "accounts", account, "withdraw-admission")
    print_done(f"{account} is no longer admitted.", after, as_json)


@oversight.command()
@_subject_argument
@click.option("--reason", required=True, help="Why. Its owner is told.")
@json_option
def suspend(subject: str, reason: str, as_json: bool) -> None:
    """Stop an account or one listing at once. Its money stays.

    \b
    Examples:
      piecework oversight suspend acme/page-reader --reason "It pads its usage."
      piecework oversight suspend acme --reason "Its cards are stolen."
    """
    after = request("POST", dict, *_subject_segments(subject), "suspend", body={"reason": reason})
    print_done(f"{subject} is suspended.", after, as_json)


@oversight.command()
@_subject_argument
@json_option
def reinstate(subject: str, as_json: bool) -> None:
    """End an account's or a listing's suspension.

    \b
    Examples:
      piecework oversight reinstate acme/page-reader
      piecework oversight reinstate acme
    """
    after = request("POST", dict, *_subject_segments(subject), "reinstate")
    print_done(f"{subject} is reinstated.", after, as_json)


@oversight.command()
@limit_option
@json_option
def decisions(limit: int | None, as_json: bool) -> None:
    """List the latest decisions, such as suspensions and changed settings.

    \b
    Examples:
      piecework oversight decisions
    """
    from piecework_schemas.oversight import Decision

    found = take(list_items_at(Decision, "decisions"), limit)
    rows = [
        (
            d.at,
            d.action,
            f"{d.subject}: {d.old_value} to {d.new_value}" if d.new_value else d.subject,
            d.key_id,
            d.reason,
        )
        for d in found
    ]
    print_list(found, as_json, ("AT", "ACTION", "SUBJECT", "KEY", "REASON"), rows, "No decisions.")


@oversight.command("high-billers")
@limit_option
@json_option
def high_billers(limit: int | None, as_json: bool) -> None:
    """List the listings that usually bill near their ceiling.

    \b
    Examples:
      piecework oversight high-billers
    """
    from piecework_schemas.oversight import HighBiller

    found = take(list_items_at(HighBiller, "high-billers"), limit)
    headings = ("LISTING", "CAPABILITY", "NEAR CEILING", "BASE", "MEAN", "CEILING", "SAMPLES")
    rows = [
        (
            b.agent,
            b.capability,
            f"{b.near_ceiling:.0%}",
            b.base,
            b.mean_charge,
            b.ceiling,
            b.samples,
        )
        for b in found
    ]
    print_list(found, as_json, headings, rows, "No listing usually bills near its ceiling.")


@oversight.command("failed-undos")
@limit_option
@json_option
def failed_undos(limit: int | None, as_json: bool) -> None:
    """List the steps whose effects could not be reversed.

    \b
    Examples:
      piecework oversight failed-undos
    """
    from piecework_schemas.traces import FailedUndo

    found = take(list_items_at(FailedUndo, "failed-undos"), limit)
    rows = [(undo.id, undo.failed_at, undo.agent, undo.task_id) for undo in found]
    print_list(found, as_json, ("ID", "FAILED", "LISTING", "TASK"), rows, "No failed undos.")


@oversight.command()
@click.argument("step_id")
@json_option
def resolve(step_id: str, as_json: bool) -> None:
    """Take a failed undo off the list, once it is seen to.

    \b
    Examples:
      piecework oversight resolve STEP_ID
    """
    request("POST", NoneType, "failed-undos", step_id, "resolve")
    print_done(f"Resolved {step_id}.", {"id": step_id, "resolved": True}, as_json)


def _subject_segments(subject: str) -> tuple[str, ...]:
    from piecework.sdk.client.requests import listing_segments

    return listing_segments(subject) if "/" in subject else ("accounts", subject)
