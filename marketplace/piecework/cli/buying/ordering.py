"""Commands that order a task: by capability, wanted fields, workflow or goal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.buying.order_options import order_options
from piecework.cli.marketplace import connect
from piecework.cli.options import FILE, complete_input, yes_option
from piecework.cli.output import print_json
from piecework.cli.progress import working
from piecework.cli.terminal import can_ask, confirm

if TYPE_CHECKING:
    from piecework_schemas.quotes import Quote
    from piecework_schemas.requests import TaskRequest

_input_argument = click.argument(
    "input", nargs=-1, shell_complete=complete_input, metavar="[NAME=VALUE | NAME=@FILE]..."
)


@click.command()
@click.argument("capability")
@_input_argument
@order_options
def call(input: tuple[str, ...], **options: Any) -> None:
    """Run one capability, and print its output and receipt.

    A value is read as its field's type; lists and objects are written as JSON. @FILE reads a file
    in its own encoding, @- reads standard input, and @@ stands for a leading @. Such a file may
    have 10 MiB, and the whole input 5 MiB as JSON. For a file field, @FILE is uploaded instead.

    \b
    Examples:
      piecework call text.count_words text="one two three"
      piecework call page.extract page_html=@page.html --prefer quality
      cat page.html | piecework call page.extract page_html=@- --max-price 0.01 --json
    """
    _order(input, **options)


@click.command()
@click.argument(
    "words",
    nargs=-1,
    shell_complete=complete_input,
    metavar="FIELD... [NAME=VALUE | NAME=@FILE]...",
)
@order_options
def want(words: tuple[str, ...], **options: Any) -> None:
    """Get fields, by whichever workflow is best.

    Input is written as for `call`.

    \b
    Examples:
      piecework want page_title page_text page_html=@page.html
      piecework want summary page_html=@page.html --prefer cost --quote
    """
    if not (wanted := [word for word in words if "=" not in word]):
        raise click.UsageError("Name a field to get, as in: piecework want summary text=@notes.txt")
    _order([word for word in words if "=" in word], want=wanted, **options)


@click.command()
@click.argument("file", type=FILE)
@_input_argument
@order_options
def workflow(file: str, input: tuple[str, ...], **options: Any) -> None:
    """Run the steps that a file lists.

    FILE is YAML, JSON or TOML: a list of steps, or the same under `steps`. Input is written as
    for `call`.

    \b
    Examples:
      piecework workflow digest.yaml page_html=@page.html
      piecework workflow trip.yaml --on-failure rollback --max-price 2.00
    """
    from piecework.cli.files import document_file, marketplace_schema
    from piecework_schemas.workflows import Steps, Workflow

    if file == "-" and any(argument.endswith("=@-") for argument in input):
        raise click.UsageError("Standard input can give the workflow or a field, but not both.")
    either: Any = Workflow | Steps
    with document_file(file, either, schemas=marketplace_schema) as steps:
        _order(input, workflow=steps, **options)


@click.command()
@click.argument("goal", metavar="TEXT")
@_input_argument
@yes_option
@order_options
def goal(input: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Run a goal written in plain language.

    The steps are a guess, so without --max-price this shows a quote and asks first. Input is
    written as for `call`.

    \b
    Examples:
      piecework goal "Summarise this page" page_html=@page.html
      piecework goal "Summarise this page" page_html=@page.html --max-price 0.05
    """
    if options["max_price"] is not None or options["quote_only"]:
        return _order(input, **options)
    if not yes and not can_ask():
        raise click.UsageError("Nobody can be asked here. Give --max-price, --quote or --yes.")
    return _order_by_quote(input, yes, **options)


def _order(
    input: Sequence[str], quote_only: bool, idempotency_key: str | None, as_json: bool, **terms: Any
) -> None:
    from piecework.cli.buying.following import run_task
    from piecework.cli.buying.receipts import print_offer

    if not quote_only:
        return run_task(_request(input, terms), idempotency_key, as_json)
    return (print_json if as_json else print_offer)(_quote(input, idempotency_key, terms))


def _order_by_quote(
    input: Sequence[str],
    is_agreed: bool,
    quote_only: bool,
    idempotency_key: str | None,
    as_json: bool,
    **terms: Any,
) -> None:
    from piecework.cli.buying.following import run_task
    from piecework.cli.buying.receipts import print_quote
    from piecework.sdk.task_exchanges import acceptance

    quote = _quote(input, idempotency_key, terms)
    if not as_json:
        print_quote(quote)
    confirm(f"Run it, for {quote.ceiling} at most?", is_agreed)
    run_task(acceptance(quote), None, as_json)


def _quote(input: Sequence[str], idempotency_key: str | None, terms: dict[str, Any]) -> "Quote":
    if idempotency_key is not None:
        raise click.UsageError(
            "Every quote is a new one, so a key cannot guard it. "
            "Use --quote, and give --idempotency-key to: piecework quotes accept"
        )
    request = _request(input, terms)
    with working("Planning"):
        return connect().quote(request)


def _request(input: Sequence[str], terms: dict[str, Any]) -> "TaskRequest":
    """The options are checked first, so that a slip in one uploads nothing."""
    from msgspec.structs import replace

    from piecework.cli.buying.inputs import read_input
    from piecework_schemas import wire
    from piecework_schemas.requests import TaskRequest

    given = {name: value for name, value in terms.items() if value != ()}
    request = wire.convert(given, TaskRequest)
    return replace(request, input=read_input(input, connect()))
