"""Stocks a local marketplace with the example agents, and a customer who can pay them."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from piecework.examples import LISTINGS, sample_page
from piecework.sdk.async_client import AsyncClient
from piecework.sdk.client import Client
from piecework.server.embedded.errors import CannotStart
from piecework.server.embedded.files import write_private
from piecework.server.processes import children
from piecework_schemas.errors import NotFound

CUSTOMER = "demo"
_CREDIT = "100"
_START_SECONDS = 60


@dataclass(frozen=True)
class Stock:
    url: str
    operator_key: str
    #: By account name.
    keys: dict[str, str]
    #: A shell script that makes its reader the customer.
    script: Path
    #: A web page to try the examples on.
    page: Path


@asynccontextmanager
async def serving_examples(home: Path, url: str, operator_key: str) -> AsyncIterator[Stock]:
    """The examples run in a process of their own, as any seller's agents would."""
    keys = await asyncio.to_thread(_open_accounts, home / "examples.json", url, operator_key)
    script = home / "demo.env"
    write_private(script, f"export PIECEWORK_URL={url} PIECEWORK_API_KEY={keys[CUSTOMER]}\n")
    page = home / "page.html"
    write_private(page, sample_page())
    environment = {"PIECEWORK_URL": url, "PIECEWORK_EXAMPLE_KEYS": json.dumps(keys)}
    async with children("piecework.cli.example_host", 1, environment):
        await _until_available(url, operator_key)
        yield Stock(url, operator_key, keys, script, page)


def _open_accounts(path: Path, url: str, operator_key: str) -> dict[str, str]:
    keys: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}
    with Client(url, operator_key) as operator:
        for name in (CUSTOMER, *(listing.partition("/")[0] for listing in LISTINGS)):
            if name not in keys:
                keys[name] = operator.create_account(name).api_key
                write_private(path, json.dumps(keys))
        operator.credit(CUSTOMER, _CREDIT, reason="For the examples", idempotency_key="examples")
    return keys


async def _until_available(url: str, api_key: str) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS), AsyncClient(url, api_key) as client:
            for listing in LISTINGS:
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
