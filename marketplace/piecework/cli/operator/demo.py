"""`piecework demo`: starts a temporary marketplace, runs paid tasks on it, and audits it."""

import asyncio
import socket
import time
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

import click

from piecework.cli.buying.receipts import print_quote, print_receipt
from piecework.cli.catalog.listings import accuracy_of
from piecework.cli.operator.examples import CUSTOMER, ExampleSetup, serving_examples
from piecework.cli.operator.launcher import embedded, local_marketplace
from piecework.cli.operator.quarantines import print_evidence
from piecework.cli.operator.servers import print_audit
from piecework.cli.output import print_details, print_json, print_table, printable, shortened
from piecework.examples import WORD_COUNTERS, sample_page
from piecework.sdk.client.sync_client import Client
from piecework.server.embedded.services import Services
from piecework.server.main import listen, url_of
from piecework.server.marketplace import Marketplace
from piecework.server.processes import run_until_signalled
from piecework_schemas.accounts import Audit
from piecework_schemas.errors import PieceworkError
from piecework_schemas.pages import Page
from piecework_schemas.quarantines import Evidence, Quarantine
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
    *WORD_COUNTERS,
)
_CHEAT, _COUNT = "shady/lucky-seven", "text.count_words"
_MOST_COUNTS = 200
_SENTENCE = "The tide came in over the flats and the boats began to lift one by one"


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
        with Client(examples.url, examples.operator_key) as operator:
            quarantine = _show_cheat(customer, operator)
    return {
        "tasks": [cheap, careful, brief],
        "quarantine": quarantine,
        "audit": _show_books(examples),
    }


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


def _show_cheat(customer: Client, operator: Client) -> Quarantine:
    _heading(f"Three sellers count words. The cheapest, {_CHEAT}, always answers 7")
    counted = _count_until_caught(customer)
    _show_receipt(next(task for _, task in counted if _CHEAT in _agents_asked(task)))
    _heading("Its rivals answered the same inputs, and the operator sees the answers side by side")
    route = f"/v1/agents/{_CHEAT}/evidence"
    print_evidence(operator.request("GET", route, Page[Evidence]).items[0])
    wrong = sum(task.output["word_count"] != words for words, task in counted)
    _heading(f"It is quarantined after {len(counted)} tasks, of which {wrong} were delivered wrong")
    listings = customer.listings(capability=_COUNT)
    rows = [(listing.name, accuracy_of(listing.scores[_COUNT])) for listing in listings]
    print_table(("LISTING", "ACCURACY"), rows, empty="None.")
    return _stored_quarantine(operator)


def _count_until_caught(customer: Client) -> list[tuple[int, Task]]:
    """Ordinary orders with default settings. Returns each with the right count of its words."""
    counted = []
    for words in range(8, 8 + _MOST_COUNTS):
        text = " ".join(islice(cycle(_SENTENCE.split()), words))
        counted.append((words, customer.call(_COUNT, {"text": text})))
        if customer.listing(_CHEAT).scores[_COUNT].standing == "quarantined":
            return counted
    raise PieceworkError(f"The cheat was not caught in {_MOST_COUNTS} tasks.")


def _agents_asked(task: Task) -> set[str]:
    return {attempt.agent for step in task.steps for attempt in step.attempts}


def _stored_quarantine(operator: Client) -> Quarantine:
    """Its tasks stop at once, and a periodic job stores the quarantine a moment later."""
    for _ in range(100):
        for quarantine in operator.request("GET", "/v1/quarantines", Page[Quarantine]).items:
            return quarantine
        time.sleep(0.1)
    raise PieceworkError("The cheat's quarantine was not stored.")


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
