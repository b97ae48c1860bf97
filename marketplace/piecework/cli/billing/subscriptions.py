"""Commands for monthly plans, subscriptions to them, and price rises."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import list_items_at, listing_segments, request, take
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import print_details, print_done, print_json, print_list, print_table
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework.sdk.client.sync_client import Method
    from piecework_schemas.prices import BilledLimits, Price, PriceRise
    from piecework_schemas.subscriptions import Plan, Subscription


@click.group()
def plans() -> None:
    """Put monthly plans on your listings, and see others'.

    \b
    Examples:
      piecework plans create page-reader Starter --price 20.00 --included-calls 500
      piecework plans list acme/page-reader
    """


@plans.command("create")
@click.argument("listing")
@click.argument("name")
@click.option("--price", required=True, metavar="AMOUNT", help="What a month costs.")
@click.option(
    "--included-calls",
    "calls",
    required=True,
    type=int,
    metavar="N",
    help="How many calls a month pay no base fee.",
)
@json_option
def create_plan(listing: str, name: str, price: str, calls: int, as_json: bool) -> None:
    """Put a plan on sale.

    \b
    Examples:
      piecework plans create page-reader Starter --price 20.00 --included-calls 500
    """
    from piecework_schemas.subscriptions import Plan

    asked = {"agent": listing, "name": name, "price": price, "included_calls": calls}
    plan = request("POST", Plan, "plans", body=asked)
    return print_json(plan) if as_json else _print_plans([plan])


@plans.command("list")
@click.argument("listing")
@limit_option
@json_option
def list_plans(listing: str, limit: int | None, as_json: bool) -> None:
    """List the plans that a listing has on sale.

    \b
    Examples:
      piecework plans list acme/page-reader
    """
    from piecework_schemas.subscriptions import Plan

    found = take(list_items_at(Plan, *listing_segments(listing), "plans"), limit)
    (print_json if as_json else _print_plans)(found)


@plans.command()
@click.argument("plan_id")
@yes_option
@json_option
def retire(plan_id: str, yes: bool, as_json: bool) -> None:
    """Take a plan off sale. Its subscribers keep the months that they have paid for.

    \b
    Examples:
      piecework plans retire PLAN_ID
    """
    confirm(f"Take {plan_id} off sale for good?", yes)
    request("DELETE", object, "plans", plan_id)
    print_done(f"Retired {plan_id}.", {"id": plan_id, "retired": True}, as_json)


@click.group()
def subscriptions() -> None:
    """Pay by the month for a listing that you call often.

    \b
    Examples:
      piecework subscriptions create PLAN_ID
      piecework subscriptions change SUBSCRIPTION_ID PLAN_ID --now
    """


@subscriptions.command("create")
@click.argument("plan_id")
@json_option
def subscribe(plan_id: str, as_json: bool) -> None:
    """Pay for a plan's first month from your wallet, or resume one that you cancelled.

    \b
    Examples:
      piecework subscriptions create PLAN_ID
    """
    _ask("POST", as_json, body={"plan": plan_id})


@subscriptions.command()
@click.argument("subscription_id")
@click.argument("plan_id")
@click.option("--now", is_flag=True, help="At once, with a refund of what is unused.")
@json_option
def change(subscription_id: str, plan_id: str, now: bool, as_json: bool) -> None:
    """Move to another plan of the same listing, at the next renewal.

    \b
    Examples:
      piecework subscriptions change SUBSCRIPTION_ID PLAN_ID --now
    """
    _ask("POST", as_json, subscription_id, "change", body={"plan": plan_id, "now": now})


@subscriptions.command()
@click.argument("subscription_id")
@json_option
def cancel(subscription_id: str, as_json: bool) -> None:
    """Stop renewals. The month that you have paid for runs on.

    \b
    Examples:
      piecework subscriptions cancel SUBSCRIPTION_ID
    """
    _ask("POST", as_json, subscription_id, "cancel")


@subscriptions.command()
@click.argument("subscription_id")
@json_option
def show(subscription_id: str, as_json: bool) -> None:
    """Show a subscription, and the calls that it has used this month.

    \b
    Examples:
      piecework subscriptions show SUBSCRIPTION_ID
    """
    _ask("GET", as_json, subscription_id)


@subscriptions.command("list")
@limit_option
@json_option
def list_subscriptions(limit: int | None, as_json: bool) -> None:
    """List your subscriptions, newest first.

    \b
    Examples:
      piecework subscriptions list
    """
    from piecework_schemas.subscriptions import Subscription

    found = take(list_items_at(Subscription, "subscriptions"), limit)
    rows = [(s.id, s.plan.agent, s.status, _calls(s), s.renews_at, s.plan.name) for s in found]
    headings = ("ID", "LISTING", "STATUS", "CALLS USED", "RENEWS", "PLAN")
    print_list(found, as_json, headings, rows, "No subscriptions.")


@click.command("price-rises")
@limit_option
@json_option
def price_rises(limit: int | None, as_json: bool) -> None:
    """List the price rises of agents that you have used lately.

    \b
    Examples:
      piecework price-rises --limit 5
    """
    from piecework_schemas.prices import PriceRise

    found = take(list_items_at(PriceRise, "price-rises"), limit)
    rows = [(rise.agent, rise.capability, rise.effective_at, _changes(rise)) for rise in found]
    print_list(
        found, as_json, ("LISTING", "CAPABILITY", "FROM", "WHAT CHANGES"), rows, "No price rises."
    )


def _ask(method: "Method", as_json: bool, *segments: str, body: object = None) -> None:
    from piecework_schemas.subscriptions import Subscription

    shown = request(method, Subscription, "subscriptions", *segments, body=body)
    if as_json:
        return print_json(shown)
    return print_details(
        {
            "Id": shown.id,
            "Plan": f"{shown.plan.name} of {shown.plan.agent}, at {shown.plan.price} a month",
            "Status": shown.status,
            "Reason": shown.reason,
            "Calls used": _calls(shown),
            "Renews" if shown.renews_at else "Ends": shown.period.ends_at,
            "Next plan": shown.next_plan,
        }
    )


def _print_plans(found: "list[Plan]") -> None:
    rows = [(plan.id, plan.agent, plan.price, plan.included_calls, plan.name) for plan in found]
    print_table(("ID", "LISTING", "A MONTH", "CALLS", "NAME"), rows, "No plans.")


def _calls(subscription: "Subscription") -> str:
    return f"{subscription.period.used_calls:,} of {subscription.period.included_calls:,}"


def _changes(rise: "PriceRise") -> list[str]:
    before, after = _terms(rise.old_price, rise.old_limits), _terms(rise.new_price, rise.new_limits)
    return [
        f"{name} {before.get(name, 'none')} to {value}"
        for name, value in after.items()
        if before.get(name) != value
    ]


def _terms(price: "Price", limits: "BilledLimits | None") -> dict[str, object]:
    from piecework_schemas import wire

    terms: dict[str, object] = wire.to_plain(price) | wire.to_plain(limits or {})
    del terms["meters"]
    for name, meter in price.meters.items():
        terms[name] = f"{meter.price} per {meter.per:,} from {meter.included:,} up to {meter.cap:,}"
    return terms
