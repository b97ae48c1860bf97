"""Commands for webhook endpoints and their deliveries."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, list_items_at, take
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import print_details, print_done, print_json, print_list
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework_schemas.webhooks import EventType


@click.group()
def webhooks() -> None:
    """Have an endpoint of yours told of events.

    \b
    Examples:
      piecework webhooks create https://example.com/hook --event task.completed
      piecework webhooks deliveries WEBHOOK_ID
    """


@webhooks.command()
@click.argument("url")
@click.option(
    "--event",
    "events",
    multiple=True,
    metavar="TYPE",
    help="Such as task.completed. Repeat for more. By default, all.",
)
@json_option
def create(url: str, events: "tuple[EventType, ...]", as_json: bool) -> None:
    """Add an endpoint, and print its signing secret.

    \b
    Examples:
      piecework webhooks create https://example.com/hook --event task.completed
    """
    hook = connect().create_webhook(url, events=events or None)
    if as_json:
        return print_json(hook)
    print_details(
        {"Id": hook.id, "URL": hook.url, "Events": hook.events or "all", "Secret": hook.secret}
    )
    return click.echo("Keep the secret now. It is not shown again.")


@webhooks.command("list")
@limit_option
@json_option
def list_webhooks(limit: int | None, as_json: bool) -> None:
    """List your endpoints, without their secrets.

    \b
    Examples:
      piecework webhooks list
    """
    found = take(connect().webhooks(), limit)
    rows = [(hook.id, hook.created_at, hook.url, hook.events or "all") for hook in found]
    print_list(found, as_json, ("ID", "CREATED", "URL", "EVENTS"), rows, "No webhooks.")


@webhooks.command()
@click.argument("webhook_id")
@limit_option
@json_option
def deliveries(webhook_id: str, limit: int | None, as_json: bool) -> None:
    """List how an endpoint's latest notices went.

    \b
    Examples:
      piecework webhooks deliveries WEBHOOK_ID
    """
    from piecework_schemas.webhooks import Delivery

    found = take(list_items_at(Delivery, "webhooks", webhook_id, "deliveries"), limit)
    headings = ("ID", "CREATED", "EVENT", "STATUS", "TRIES", "NEXT TRY", "ERROR")
    rows = [(d.id, d.created_at, d.event, d.status, d.tries, d.next_try_at, d.error) for d in found]
    print_list(found, as_json, headings, rows, "No notices.")


@webhooks.command()
@click.argument("webhook_id")
@yes_option
@json_option
def delete(webhook_id: str, yes: bool, as_json: bool) -> None:
    """Delete an endpoint, with its unsent notices.

    \b
    Examples:
      piecework webhooks delete WEBHOOK_ID
    """
    confirm(f"Delete {webhook_id}, with its unsent notices?", yes)
    connect().delete_webhook(webhook_id)
    print_done(f"Deleted {webhook_id}.", {"id": webhook_id, "deleted": True}, as_json)
