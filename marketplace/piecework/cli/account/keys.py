"""Commands for API keys and connected apps."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, request, take
from piecework.cli.options import combine_options, json_option, limit_option, yes_option
from piecework.cli.output import print_details, print_done, print_json, print_list
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.accounts import Budget, Key, Scope


_term_options = combine_options(
    click.option("--budget", metavar="AMOUNT", help="The most that its tasks may cost."),
    click.option(
        "--period",
        type=click.Choice(["day", "month", "total"]),
        help="What the budget is for. A new budget is for a month by default.",
    ),
    click.option(
        "--expires",
        metavar="WHEN",
        help="When it stops working: in days, as 30d, or a date or time, as 2030-01-31 (UTC).",
    ),
)


@click.group()
def keys() -> None:
    """Create, list, edit and revoke your API keys and connected apps.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
      piecework keys create intern --budget 5.00 --period day
      piecework keys revoke KEY_ID
    """


@keys.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["read", "buy", "sell", "manage"]),
    multiple=True,
    help="What the key may do. Repeat for more. By default, all that your key may.",
)
@_term_options
@json_option
def create(
    name: str,
    scopes: "tuple[Scope, ...]",
    budget: str | None,
    period: str | None,
    expires: str | None,
    as_json: bool,
) -> None:
    """Make a key, and print its secret.

    \b
    Examples:
      piecework keys create production --scope sell --scope read
      piecework keys create intern --budget 5.00 --period day --expires 30d
    """
    from piecework_schemas.accounts import NewKey

    if period and budget is None:
        raise click.UsageError("--period needs --budget.")
    limit = None if budget is None else {"amount": budget, "period": period or "month"}
    body = {"name": name, "scopes": scopes or None, "budget": limit, "expires_at": _moment(expires)}
    key = request("POST", NewKey, "keys", body=body)
    if as_json:
        return print_json(key)
    print_details(_details(key) | {"API key": key.api_key})
    return click.echo("Keep the key now. It is not shown again.")


@keys.command()
@click.argument("key_id")
@click.option("--name", help="A new name.")
@_term_options
@json_option
def edit(
    key_id: str,
    name: str | None,
    budget: str | None,
    period: str | None,
    expires: str | None,
    as_json: bool,
) -> None:
    """Change the name, the budget or the expiry of a key or a connected app.

    What it has spent counts against a new budget for the same period. A key that is given a budget
    loses the scope "manage".

    \b
    Examples:
      piecework keys edit KEY_ID --budget 20.00
      piecework keys edit KEY_ID --budget none --expires never
    """
    from piecework_schemas.accounts import Key

    body: dict[str, object] = {"name": name} if name else {}
    if budget or period:
        body["budget"] = None if budget == "none" else _new_budget(key_id, budget, period)
    if expires:
        body["expires_at"] = _moment(expires)
    if not body:
        raise click.UsageError("Give --name, --budget, --period or --expires.")
    key = request("PATCH", Key, "keys", key_id, body=body)
    return print_json(key) if as_json else print_details(_details(key))


@keys.command("list")
@limit_option
@json_option
def list_keys(limit: int | None, as_json: bool) -> None:
    """List your keys and connected apps, without their secrets.

    \b
    Examples:
      piecework keys list
    """
    found = take(connect().keys(), limit)
    headings = ("ID", "KEY", "LAST USED", "EXPIRES", "SCOPES", "BUDGET", "MEMBER", "NAME")
    rows = [
        (k.id, _hint(k), k.last_used_at, k.expires_at, k.scopes, _budget(k), k.member, k.name)
        for k in found
    ]
    print_list(found, as_json, headings, rows, "No keys.")


@keys.command()
@json_option
def current(as_json: bool) -> None:
    """Show the id, the scopes and any budget of the key in use.

    \b
    Examples:
      piecework keys current
    """
    from piecework_schemas.accounts import OwnKey

    key = request("GET", OwnKey, "key")
    if as_json:
        return print_json(key)
    budget = key.budget and f"{key.budget.amount} {_period(key.budget)}"
    return print_details(
        {"Id": key.id, "Scopes": key.scopes, "Budget": budget, "Expires": key.expires_at}
    )


@keys.command()
@click.argument("key_id")
@yes_option
@json_option
def revoke(key_id: str, yes: bool, as_json: bool) -> None:
    """End a key, with its web sessions, or disconnect an app. Its tasks run on.

    The keys and webhooks that it made end too, unless you are using that key or one of those.

    \b
    Examples:
      piecework keys revoke KEY_ID
    """
    confirm(f"Revoke {key_id} for good? The keys and webhooks that it made may end too.", yes)
    connect().revoke_key(key_id)
    print_done(f"Revoked {key_id}.", {"id": key_id, "revoked": True}, as_json)


def _new_budget(key_id: str, amount: str | None, period: str | None) -> dict[str, str]:
    """The part that is not given stays as it is."""
    found = connect().keys()
    present = next((key.budget for key in found if key.id == key_id), None)
    if not (amount := amount or (str(present.amount) if present else None)):
        raise click.UsageError("--period needs --budget.")
    return {"amount": amount, "period": period or (present.period if present else "month")}


def _moment(when: str | None) -> datetime | None:
    if when is None or when == "never":
        return None
    try:
        if when.endswith("d"):
            return datetime.now(UTC) + timedelta(days=int(when[:-1]))
        moment = datetime.fromisoformat(when)
    except (ValueError, OverflowError):
        raise click.UsageError("--expires takes days, as 30d, or a date, as 2030-01-31.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _details(key: "Key") -> dict[str, object]:
    named = {"Id": key.id, "Name": key.name, "Scopes": key.scopes}
    return {**named, "Budget": _budget(key), "Expires": key.expires_at}


def _hint(key: "Key") -> str | None:
    if key.app:
        return f"app at {key.app.redirects_to}"
    return key.suffix and f"pw_...{key.suffix}"


def _budget(key: "Key") -> str | None:
    budget = key.budget
    return f"{budget.left} left of {budget.amount} {_period(budget)}" if budget else None


def _period(budget: "Budget") -> str:
    return "in all" if budget.period == "total" else f"a {budget.period}"
