"""What users stored with a release opens, whole, in every later one.

Each folder of `formats/` has a release's backup of a marketplace with every kind of record, and
what its users were told then. None is ever changed.
"""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

import asyncpg
import pytest

from tests.cli.terminal import piecework
from tests.harness import Party
from tests.harness.browsers import reading
from tests.harness.clocks import SetClock
from tests.harness.files import download
from tests.harness.imports import TEXT, api, described, imported
from tests.harness.servers import Deployment
from tests.release.history import CREDENTIAL, PASSWORD, SETTINGS, patient_agent

FORMATS = Path(__file__).parent / "formats"


async def command(line, database_url):
    return await asyncio.to_thread(piecework, line, PIECEWORK_DATABASE_URL=database_url)


async def rows_in(connection):
    found = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    tables = sorted(row["tablename"] for row in found)
    rows = {name: await connection.fetchval(f"SELECT count(*) FROM {name}") for name in tables}
    # A migration adds the platform's own wallet, which no user stored.
    of_users = "SELECT count(*) FROM wallets WHERE owner_id <> 'account_platform'"
    now_derived = {
        "wallets": of_users,
        "entries": "SELECT count(*) FROM all_entries",
        "charges": "SELECT count(*) FROM charges",
        "tasks": "SELECT count(*) FROM tasks",
        "attempts": "SELECT count(*) FROM attempts",
        # A task's hold is deleted once it is released.
        "holds": "SELECT count(*) FROM holds FULL JOIN tasks USING (id)",
    }
    return rows | {name: await connection.fetchval(query) for name, query in now_derived.items()}


def reworded(told):
    """A ranking's reason is written when it is read, from stored figures. One word has changed."""
    return re.sub(r"verified (?=\d+% of the time)", "completed ", told)


def without_unnamed_agent(told):
    """A subscription's entry named no agent, and now does."""
    if str(told.get("kind")).startswith("subscription_") and told.get("agent", "") is None:
        del told["agent"]
    return told


def as_far_as(now, then):
    """A later release may add keys to an answer."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_far_as(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_far_as, now, then))
    return now


@pytest.fixture(params=sorted(FORMATS.glob("*")), ids=lambda folder: f"format {folder.name}")
async def restored(request, services, new_database, tmp_path):
    """Its agents' and webhooks' addresses are stale, and private ones are not dialled."""
    told = json.loads(
        reworded((request.param / "told.json").read_text()), object_hook=without_unnamed_agent
    )
    async with new_database("template0") as url, AsyncExitStack() as stack:
        await command(f"restore {request.param}/backup.zip --home {tmp_path}/home", url)
        connection = await asyncpg.connect(url)
        stack.push_async_callback(connection.close)
        rows = await rows_in(connection)
        market = await Deployment(services, url, None, tmp_path / "home", stack).start(
            SetClock(datetime.fromisoformat(told["now"])),
            **SETTINGS,
            capacity_wait_seconds=120,
            allow_private_endpoints=False,
        )
        yield market, told, rows


async def test_a_stored_marketplace_opens_whole_and_goes_on(restored):
    market, told, rows = restored
    parties = {name: Party(market, name, key) for name, key in told["keys"].items()}
    alice, unfinished = parties["alice"], told["unfinished"]

    assert as_far_as(rows, told["rows"]) == told["rows"]
    for name, answers in told["answers"].items():
        for path, then in answers.items():
            # An import that waited is published, which the next test checks.
            if unfinished["working"] not in path and path != "/v1/imports":
                assert as_far_as(await parties[name].read(path), then) == then, (name, path)
    lines = (await alice.read("/v1/entries"))["items"]
    plans = {(line["agent"], line["plan"]) for line in lines if "subscription" in line["kind"]}
    assert ("acme/patient", "Patience") in plans
    paid = [each for each in (await alice.read("/v1/topups"))["items"] if each["paid_at"]]
    receipts = [await alice.read(f"/v1/topups/{each['id']}/receipt") for each in paid]
    assert [receipt["number"] for receipt in receipts] == [2, 1]
    assert await download(alice, told["file"]) == b"A file of the customer's own."
    assert (
        await market.inner.vault.credential_of("acme/books", "https://books.example") == CREDENTIAL
    )
    assert (await alice.task(key="recent"))["status"] == "completed"
    async with reading(market) as bob:
        await bob.open("/sign-in")
        assert await bob.submit("/sign-in", name="bob", password=PASSWORD) == 200

    (is_free := asyncio.Event()).set()
    async with patient_agent(is_free).serving(market.url, parties["acme"].key):
        await alice.send(f"/v1/tasks/{unfinished['asking']}/reply", {"message": "Two"})
        ended = [await alice.wait_for({"id": task_id}) for task_id in unfinished.values()]

    assert [task["output"] for task in ended] == [{"reply": "One Two"}, {"word_count": 3}]
    audit = await market.audit()
    assert (audit["problems"], audit["held"]) == ([], "0.000000")


async def test_a_stored_import_that_waited_is_live_under_its_own_fields(restored):
    market, told, _ = restored
    acme, before = Party(market, "acme", told["keys"]["acme"]), told["answers"]["acme"]
    shelve = ("shelve", {"shelf_mark": described("Where a book stands.")}, {"text": TEXT})

    books, shelves = (await acme.read("/v1/imports"))["items"]
    [offer] = (await acme.read("/v1/agents/acme/shelves"))["capabilities"]
    again = await imported(acme, api(shelve, title="Shelves"), dry_run=True)

    stored_books, stored_shelves = before["/v1/imports"]["items"]
    assert books == stored_books
    assert shelves == stored_shelves | {"status": "live", "awaited_fields": []}
    assert offer["inputs"] == [each["name"] for each in offer["fields"]] == ["shelves_shelf_mark"]
    assert again["manifest"]["capabilities"][0]["inputs"] == offer["inputs"]
    assert (
        as_far_as(await acme.read("/v1/proposals"), before["/v1/proposals"])
        == before["/v1/proposals"]
    )
