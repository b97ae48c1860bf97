"""`piecework demo`: starts a temporary marketplace, runs paid tasks on it, and audits it."""

import asyncio
import socket
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

import click

from piecework.cli.buying.receipts import print_quote, print_receipt
from piecework.cli.operator.examples import CUSTOMER, ExampleSetup, serving_examples
from piecework.cli.operator.launcher import embedded, local_marketplace
from piecework.cli.operator.servers import print_audit
from piecework.cli.output import print_details, print_json, print_table, printable, shortened
from piecework.examples import sample_page
from piecework.sdk.client.sync_client import Client
from piecework.server.embedded.services import Services
from piecework.server.main import listen, url_of
from piecework.server.marketplace import Marketplace
from piecework.server.processes import run_until_signalled
from piecework_schemas.accounts import Audit
from piecework_schemas.errors import PieceworkError
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task

_SELLERS = 3
#: Only the examples that the demo uses, so that it starts quickly.
_LISTINGS = (
    "swift/quick-reader",
    "scholar/careful-reader",
    "penny/lead-clipper",
    "digest/sentence-picker",
    "press/brief-maker",
)


def run_demo(as_json: bool) -> None:
    with (
        TemporaryDirectory(prefix="piecework-demo-") as home,
        embedded(Path(home), quietly=as_json) as services,
        listen("127.0.0.1", 0) as listener,
    ):
        run_until_signalled(partial(_run, Path(home), listener, services, as_json))


async def _run(
    home: Path, listener: socket.socket, services: Services, as_json: bool, _: asyncio.Event
) -> None:
    if not as_json:
        click.echo("Starting the marketplace and the example agents", err=True)

    async def show(market: Marketplace, _: ExampleSetup | None) -> None:
        key = market.settings.operator_key
        async with serving_examples(home, url_of(listener), key, _LISTINGS) as examples:
            await asyncio.to_thread(_show_as_json if as_json else _show, examples)

    async with local_marketplace(home, listener, services, 1, with_examples=False, welcome=show):
        pass


def _show_as_json(examples: ExampleSetup) -> None:
    with redirect_stdout(StringIO()):
        shown = _show(examples)
    print_json(shown)


def _show(examples: ExampleSetup) -> dict[str, object]:
    page = {"page_html": sample_page()}
    with Client(examples.url, examples.keys[CUSTOMER]) as customer:
        _show_catalog(customer)
        _heading("A customer has a web page read, as cheaply as it can be")
        _show_task(cheap := customer.call("page.extract", page, prefer="cost"))
        _heading("And again, by the careful rival")
        _show_task(careful := customer.call("page.extract", page, agent="scholar/careful-reader"))
        brief = _show_workflow(customer)
    return {"tasks": [cheap, careful, brief], "audit": _show_books(examples)}


def _show_catalog(client: Client) -> None:
    _heading("Sellers have published these agents")
    rows = [
        (listing.name, capability.id, capability.price.base, shortened(capability.description, 50))
        for listing in client.listings()
        for capability in listing.capabilities
    ]
    print_table(("LISTING", "CAPABILITY", "BASE", "DESCRIPTION"), rows, empty="None.")
    click.echo("\nFor more examples, run: piecework up --examples")


def _show_task(task: Task) -> None:
    print_details({name: shortened(str(value), 80) for name, value in task.output.items()})
    _show_receipt(task)


def _show_receipt(task: Task) -> None:
    click.echo()
    print_receipt(task)
    if task.status != "completed":
        raise PieceworkError("The demonstration's task did not complete.")


def _show_workflow(customer: Client) -> Task:
    _heading("The customer names only the result, a brief, and gets one quote for three sellers")
    page = {"page_html": sample_page()}
    # A trial could put the dearer summarizer first, and then nobody would have to take over.
    request = TaskRequest(input=page, want=("report_markdown",), prefer="cost", trials=False)
    print_quote(quote := customer.quote(request))
    _heading("The cheap summarizer fails verification and earns nothing. Its rival takes over")
    task = customer.accept(quote)
    click.echo(indent(printable(task.output.get("report_markdown", "")), "    "))
    _show_receipt(task)
    _require_takeover(task)
    return task


def _require_takeover(task: Task) -> None:
    sellers = {step.agent.partition("/")[0] for step in task.steps if step.agent}
    if len(sellers) < _SELLERS:
        raise PieceworkError(f"The workflow did not pay {_SELLERS} sellers.")
    if not any(
        attempt.outcome == "rejected" and attempt.agent != step.agent
        for step in task.steps
        for attempt in step.attempts
    ):
        raise PieceworkError("No rival took over from an agent that failed verification.")


def _show_books(examples: ExampleSetup) -> Audit:
    _heading("The books, recomputed from their entries")
    rows = []
    for name, key in examples.keys.items():
        with Client(examples.url, key) as client:
            rows.append((name, (balance := client.balance()).available, balance.earnings))
    print_table(("ACCOUNT", "AVAILABLE", "EARNINGS"), rows, empty="None.")
    click.echo()
    with Client(examples.url, examples.operator_key) as operator:
        print_audit(books := operator.audit())
    if not books.ok:
        raise PieceworkError("The audit found a difference.")
    return books


def _heading(text: str) -> None:
    click.secho(f"\n== {text}\n", bold=True)
