"""Commands for monthly plans, subscriptions to them, and price rises."""

from itertools import islice
from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import listed, listing_segments, request
from piecework.cli.output import (
    json_option,
    limit_option,
    print_done,
    print_facts,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from piecework_schemas.prices import Price
    from piecework_schemas.subscriptions import Plan, Subscription


@click.group()
def plans() -> None:
    """Put monthly plans on your listings, and see those of others.

    \b
    Examples:
      piecework plans create page-reader Starter --price 20.00 --calls 500
      piecework plans list acme/page-reader
    """


@plans.command("create")
@click.argument("agent")
@click.argument("name")
@click.option("--price", required=True, metavar="AMOUNT", help="What a month costs.")
@click.option("--calls", required=True, type=int, help="How many calls a month pay no base fee.")
@json_option
def create_plan(agent: str, name: str, price: str, calls: int, as_json: bool) -> None:
    """Put a plan on sale."""
    from piecework_schemas.subscriptions import Plan

    asked = {"agent": agent, "name": name, "price": price, "included_calls": calls}
    plan = request("POST", Plan, "plans", body=asked)
    return print_json(plan) if as_json else _print_plans([plan])


@plans.command("list")
@click.argument("agent")
@json_option
def list_plans(agent: str, as_json: bool) -> None:
    """List the plans that a listing has on sale."""
    from piecework_schemas.subscriptions import Plan

    found = list(listed(Plan, *listing_segments(agent), "plans"))
    (print_json if as_json else _print_plans)(found)


@plans.command()
@click.argument("plan_id")
@json_option
def retire(plan_id: str, as_json: bool) -> None:
    """Take a plan off sale. Its subscribers keep the months that they have paid for."""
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
    """Pay for a plan's first month from your wallet, or resume one that you cancelled."""
    _post(as_json, body={"plan": plan_id})


@subscriptions.command()
@click.argument("subscription_id")
@click.argument("plan_id")
@click.option("--now", is_flag=True, help="At once, with a refund of what is unused.")
@json_option
def change(subscription_id: str, plan_id: str, now: bool, as_json: bool) -> None:
    """Move to another plan of the same listing, at the next renewal."""
    _post(as_json, subscription_id, "change", body={"plan": plan_id, "now": now})


@subscriptions.command()
@click.argument("subscription_id")
@json_option
def cancel(subscription_id: str, as_json: bool) -> None:
    """Stop renewals. The month that you have paid for runs on."""
    _post(as_json, subscription_id, "cancel")


@subscriptions.command("list")
@limit_option
@json_option
def list_subscriptions(limit: int, as_json: bool) -> None:
    """List your subscriptions, newest first."""
    from piecework_schemas.subscriptions import Subscription

    found = list(islice(listed(Subscription, "subscriptions"), limit))
    if as_json:
        return print_json(found)
    rows = [(s.id, s.plan.agent, s.status, _calls(s), s.renews_at, s.plan.name) for s in found]
    headings = ("ID", "AGENT", "STATUS", "CALLS USED", "RENEWS", "PLAN")
    return print_table(headings, rows, "No subscriptions.")


@click.command("price-rises")
@limit_option
@json_option
def price_rises(limit: int, as_json: bool) -> None:
    """List the price rises of agents that you have used lately.

    \b
    Example:
      piecework price-rises --limit 5
    """
    from piecework_schemas.prices import PriceRise

    found = list(islice(listed(PriceRise, "price-rises"), limit))
    if as_json:
        return print_json(found)
    rows = [
        (rise.agent, rise.capability, rise.effective_at, _changes(rise.old_price, rise.new_price))
        for rise in found
    ]
    return print_table(("AGENT", "CAPABILITY", "FROM", "WHAT CHANGES"), rows, "No price rises.")


def _post(as_json: bool, *segments: str, body: object = None) -> None:
    from piecework_schemas.subscriptions import Subscription

    shown = request("POST", Subscription, "subscriptions", *segments, body=body)
    if as_json:
        return print_json(shown)
    return print_facts(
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
    print_table(("ID", "AGENT", "A MONTH", "CALLS", "NAME"), rows, "No plans.")


def _calls(subscription: "Subscription") -> str:
    return f"{subscription.period.used_calls:,} of {subscription.period.included_calls:,}"


def _changes(old: "Price", new: "Price") -> list[str]:
    before, after = _terms(old), _terms(new)
    return [
        f"{name} {before.get(name, 'none')} to {value}"
        for name, value in after.items()
        if before.get(name) != value
    ]


def _terms(price: "Price") -> dict[str, object]:
    from piecework_schemas import wire

    terms: dict[str, object] = wire.to_plain(price)
    del terms["meters"]
    for name, meter in price.meters.items():
        terms[name] = f"{meter.price} per {meter.per:,} after {meter.included:,}"
    return terms
