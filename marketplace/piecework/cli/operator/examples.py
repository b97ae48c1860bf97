"""Sets up a local marketplace with the example agents, and a customer who can pay them."""

import asyncio
import json
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from piecework.examples import LISTINGS, able_to_work, sample_page, samples
from piecework.examples.operations_check.root_folder import ROOT_VARIABLE
from piecework.private_files import write_private
from piecework.sdk.client.async_client import AsyncClient
from piecework.sdk.client.sync_client import Client
from piecework.server.embedded.daemon import CannotStart
from piecework.server.oversight.checklist import EXAMPLE_KEYS_FILE
from piecework.server.processes import children
from piecework_schemas.errors import NotFound

CUSTOMER = "demo"
_CREDIT = "100"
_START_SECONDS = 60


@dataclass(frozen=True)
class ExampleSetup:
    url: str
    operator_key: str
    #: By account name.
    keys: dict[str, str]
    #: A shell script that exports the customer's URL and key.
    script: Path
    #: A web page to try the examples on.
    page: Path
    #: The invented data for the other examples.
    samples: Path

    @property
    def lines(self) -> list[str]:
        """What to print, so that a newcomer can try each example with one command."""
        lines = [
            "As a customer with credit:",
            f"  source {shlex.quote(str(self.script))}",
            f"  piecework call page.extract page_html=@{shlex.quote(str(self.page))}",
        ]
        for purpose, command in samples.commands(self.samples).items():
            lines += ["", f"{purpose}, on invented data:", f"  {command}"]
        return [
            *lines,
            "",
            "To save a file from a result:",
            "  piecework files download FILE_ID NAME",
        ]


@asynccontextmanager
async def serving_examples(
    home: Path, url: str, operator_key: str, listings: Sequence[str] = LISTINGS
) -> AsyncIterator[ExampleSetup]:
    """The examples run in a process of their own, as any seller's agents would."""
    listings = able_to_work(listings)
    sellers = {listing: listing.partition("/")[0] for listing in listings}
    names = [CUSTOMER, *sellers.values()]
    keys = await asyncio.to_thread(
        _open_accounts, home / EXAMPLE_KEYS_FILE, url, operator_key, names
    )
    script = home / "demo.env"
    write_private(script, f"export PIECEWORK_URL={url} PIECEWORK_API_KEY={keys[CUSTOMER]}\n")
    page = home / "page.html"
    write_private(page, sample_page())
    folder = home / "samples"
    await asyncio.to_thread(samples.write_samples, folder, datetime.now(UTC))
    environment = {
        "PIECEWORK_URL": url,
        "PIECEWORK_EXAMPLE_KEYS": json.dumps({each: keys[sellers[each]] for each in listings}),
        ROOT_VARIABLE: os.environ.get(ROOT_VARIABLE) or str(folder / samples.SERVICES),
    }
    async with children("piecework.cli.operator.example_host", 1, environment):
        await _until_available(url, operator_key, listings)
        yield ExampleSetup(url, operator_key, keys, script, page, folder)


def _open_accounts(path: Path, url: str, operator_key: str, names: list[str]) -> dict[str, str]:
    keys: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}
    with Client(url, operator_key) as operator:
        for name in names:
            if name not in keys:
                keys[name] = operator.create_account(name).api_key
                write_private(path, json.dumps(keys))
        operator.credit(CUSTOMER, _CREDIT, reason="For the examples", idempotency_key="examples")
    return keys


async def _until_available(url: str, api_key: str, listings: Sequence[str]) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS), AsyncClient(url, api_key) as client:
            for listing in listings:
                while not await _is_available(client, listing):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
    except TimeoutError:
        raise CannotStart("The example agents did not start. Their log is above.") from None


async def _is_available(client: AsyncClient, name: str) -> bool:
    try:
        listing = await client.listing(name)
    except NotFound:
        return False
    return listing.available or listing.status == "paused"
