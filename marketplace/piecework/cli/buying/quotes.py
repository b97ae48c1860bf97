"""Commands for the quotes that `--quote` gives."""

from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import connect, request
from piecework.cli.options import idempotency_option, json_option
from piecework.cli.output import print_json

if TYPE_CHECKING:
    from piecework_schemas.quoted_requests import QuotedRequest


@click.group()
def quotes() -> None:
    """Accept, read and renew what --quote gave you.

    \b
    Examples:
      piecework want summary page_html=@page.html --quote
      piecework quotes accept QUOTE_ID
    """


@quotes.command()
@click.argument("quote_id")
@idempotency_option
@json_option
def accept(quote_id: str, idempotency_key: str | None, as_json: bool) -> None:
    """Run exactly what a quote describes.

    \b
    Examples:
      piecework quotes accept QUOTE_ID
    """
    from piecework.cli.buying.following import run_task
    from piecework.sdk.task_exchanges import acceptance

    run_task(acceptance(quote_id), idempotency_key, as_json)


@quotes.command()
@click.argument("quote_id")
@json_option
def show(quote_id: str, as_json: bool) -> None:
    """Show a quote, its request, and any task that it became.

    \b
    Examples:
      piecework quotes show QUOTE_ID
    """
    from piecework.cli.buying.receipts import print_quote, print_request

    found = _read(quote_id)
    if as_json:
        return print_json(found)
    print_request(found.request)
    click.echo()
    print_quote(found.quote)
    return click.echo(f"\nAccepted as {found.task_id}." if found.task_id else "\nNot accepted.")


@quotes.command()
@click.argument("quote_id")
@json_option
def renew(quote_id: str, as_json: bool) -> None:
    """Quote the same request again, at today's prices.

    \b
    Examples:
      piecework quotes renew QUOTE_ID
    """
    from piecework.cli.buying.receipts import print_offer

    (print_json if as_json else print_offer)(connect().quote(_read(quote_id).request))


def _read(quote_id: str) -> "QuotedRequest":
    from piecework_schemas.quoted_requests import QuotedRequest

    return request("GET", QuotedRequest, "quotes", quote_id)
