"""Commands that order a task (`call`, `want`, `workflow` and `goal`), and `quotes`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, request
from piecework.cli.options import (
    FILE,
    combine_options,
    complete_input,
    idempotency_option,
    json_option,
    metadata_option,
    yes_option,
)
from piecework.cli.output import print_json
from piecework.cli.terminal import can_ask, confirm, show_progress
from piecework_schemas.errors import did_you_mean, quoted

if TYPE_CHECKING:
    from piecework_schemas.quotes import Quote, QuotedRequest
    from piecework_schemas.requests import TaskRequest

_PRESETS = ("balanced", "speed", "quality", "cost")
_NUMBER_RULES = ("min", "max", "min_length", "max_length")
_WORD_RULES = ("contains", "excludes")
_input_argument = click.argument(
    "input", nargs=-1, shell_complete=complete_input, metavar="[NAME=VALUE | NAME=@FILE]..."
)


def preference(text: str | None) -> str | dict[str, object] | None:
    if text is None or text in _PRESETS:
        return text
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise click.BadParameter(
            f"{quoted(text)} is not one of {', '.join(_PRESETS)}, or weights like speed=2,cost=1."
        )
    return {measure.strip(): _number(weight) for measure, _, weight in pairs}


def _checks(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    checks: dict[str, dict[str, Any]] = {}
    for field, rule, value in map(_rule, texts):
        check = checks.setdefault(field, {})
        if rule in _WORD_RULES:
            check.setdefault(rule, []).append(value)
        elif rule in check:
            raise click.BadParameter(f"{quoted(f'{field}.{rule}')} is given twice.")
        else:
            check[rule] = _number(value)
    return checks


def _rule(text: str) -> tuple[str, str, str]:
    subject, equals, value = text.partition("=")
    field, _, rule = subject.partition(".")
    if not equals or rule not in (rules := _NUMBER_RULES + _WORD_RULES):
        raise click.BadParameter(
            f"{quoted(text)} is not FIELD.RULE=VALUE, like summary.max_length=200. "
            f"The rules are {', '.join(rules)}.{did_you_mean(rule, rules)}"
        )
    return field, rule, value


def _number(text: str) -> float:
    """Parse a JSON number. That rules out NaN, with which a check would silently always pass."""
    import msgspec

    try:
        number: float = msgspec.json.decode(text, type=int | float)
    except (msgspec.DecodeError, UnicodeError):
        raise click.BadParameter(f"{quoted(text)} is not a number, like 2 or 0.5.") from None
    return number


_SELLER = "ACCOUNT[/NAME]"
#: Those that suit one task and the rows of a batch alike.
task_options = combine_options(
    click.option(
        "--prefer",
        metavar="WHAT",
        callback=lambda _, __, text: preference(text),
        help="balanced, speed, quality or cost; or weights, like speed=2,cost=1.",
    ),
    click.option("--agent", metavar="LISTING", help="Use this listing for all it offers."),
    click.option("--version", metavar="VERSION", help="Insist on this version of --agent."),
    click.option("--allow", multiple=True, metavar=_SELLER, help="Only these. Repeat for more."),
    click.option("--deny", multiple=True, metavar=_SELLER, help="Never these. Repeat for more."),
    click.option(
        "--max-latency",
        "max_latency_seconds",
        type=float,
        metavar="SECONDS",
        help="Leave out agents that are usually slower on a step.",
    ),
    click.option(
        "--min-quality", type=float, metavar="SCORE", help="Leave out agents below this, 0 to 1."
    ),
    click.option(
        "--trials/--no-trials",
        default=True,
        help="Whether newcomers and cross-checks may get the input.",
    ),
    click.option("--agree", type=int, metavar="2", help="Pay for two sellers' results that agree."),
    click.option(
        "--on-failure",
        type=click.Choice(["skip", "rollback"]),
        default="skip",
        help="Skip what needs a failed step, or undo the others.",
    ),
    click.option(
        "--deadline",
        "deadline_seconds",
        type=float,
        metavar="SECONDS",
        help="End the task after this long. A sent step with effects finishes first.",
    ),
    click.option(
        "--fact", "facts", multiple=True, metavar="FACT", help="A fact that holds. Repeat for more."
    ),
    click.option(
        "--check",
        "checks",
        multiple=True,
        metavar="FIELD.RULE=VALUE",
        callback=_checks,
        help="A rule for an output: min, max, min_length, max_length, contains or excludes.",
    ),
    metadata_option("A label of your own, which no seller sees. Repeat for more."),
)
order_options = combine_options(
    click.option("--max-price", metavar="AMOUNT", help="The most that the whole task may cost."),
    task_options,
    click.option("--conversation", metavar="NAME", help="Tasks that share it share a memory."),
    click.option("--after", metavar="TASK_ID", help="Run only if that is still the last turn."),
    click.option("--quote", "quote_only", is_flag=True, help="Print a quote, and run nothing."),
    idempotency_option,
    json_option,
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
    if file == "-" and any(argument.endswith("=@-") for argument in input):
        raise click.UsageError("Standard input can give the workflow or a field, but not both.")
    with read_workflow(file) as steps:
        _order(input, workflow=steps, **options)


def read_workflow(file: str) -> "AbstractContextManager[object]":
    from piecework.cli.files import document_file, marketplace_own_schemas, marketplace_schema
    from piecework_schemas.workflows import Steps, Workflow

    either: Any = Workflow | Steps
    return document_file(file, either, schemas=marketplace_schema, own=marketplace_own_schemas)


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
        return run_task(task_request(input, terms), idempotency_key, as_json)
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
    from piecework.sdk.client.requests import acceptance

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
    request = task_request(input, terms)
    with show_progress("Planning"):
        return connect().quote(request)


def task_request(input: Sequence[str], terms: dict[str, Any]) -> "TaskRequest":
    """Check the options before reading the input, so that a mistake in one uploads nothing."""
    from msgspec.structs import replace

    from piecework.cli.buying.inputs import read_input, targets_of
    from piecework_schemas import wire
    from piecework_schemas.requests import TaskRequest

    given = {name: value for name, value in terms.items() if value not in ((), None)}
    request = wire.convert(given, TaskRequest)
    return replace(request, input=read_input(input, connect(), targets_of(request)))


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
    from piecework.sdk.client.requests import acceptance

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

    found = _get_quote(quote_id)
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

    (print_json if as_json else print_offer)(connect().quote(_get_quote(quote_id).request))


def _get_quote(quote_id: str) -> "QuotedRequest":
    from piecework_schemas.quotes import QuotedRequest

    return request("GET", QuotedRequest, "quotes", quote_id)
