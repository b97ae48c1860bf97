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
from zipfile import ZipFile

import asyncpg
import pytest
from pyotp import TOTP

from piecework import Agent
from piecework.server.backups import dumps
from piecework.server.embedded.postgres import MAJOR_VERSION
from tests.cli.terminal import piecework
from tests.harness import Party, batches, eventually
from tests.harness.apps import App
from tests.harness.browsers import reading
from tests.harness.clocks import SetClock
from tests.harness.files import download
from tests.harness.imports import TEXT, api, described, imported
from tests.harness.servers import Deployment
from tests.release.history import CREDENTIAL, PASSWORD, SETTINGS, patient_agent, post_result

FORMATS = Path(__file__).parent / "formats"


async def command(line, database_url):
    return await asyncio.to_thread(piecework, line, PIECEWORK_DATABASE_URL=database_url)


async def rows_in(connection):
    """A partition's rows are counted in its parent."""
    found = await connection.fetch(
        "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace "
        "AND relkind IN ('r', 'p') AND NOT relispartition"
    )
    tables = sorted(row["relname"] for row in found)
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


async def load_unmigrated(backup, url, home):
    """The database and the home's files as the release left them, not yet upgraded."""
    with ZipFile(backup) as archive, archive.open("database.dump") as dump:
        programs = dumps.client_programs(print)
        await asyncio.to_thread(dumps.load, programs, url, dump, int(MAJOR_VERSION))
        for name in archive.namelist():
            if name.startswith("files/"):
                path = home / "files" / name[-2:] / name.removeprefix("files/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.read(name))


async def restore(backup, url, home):
    await command(f"restore {backup} --home {home}", url)


@pytest.fixture
async def opened(services, new_database, tmp_path):
    """Its agents' and webhooks' addresses are stale, and private ones are not dialled."""

    async def open_with(load, folder, wait_seconds=120):
        text = reworded((folder / "told.json").read_text())
        told = json.loads(text, object_hook=without_unnamed_agent)
        await load(folder / "backup.zip", url, tmp_path / "home")
        connection = await asyncpg.connect(url)
        stack.push_async_callback(connection.close)
        rows = await rows_in(connection) if load is restore else None
        market = await Deployment(services, url, None, tmp_path / "home", stack).start(
            SetClock(datetime.fromisoformat(told["now"])),
            **SETTINGS,
            capacity_wait_seconds=wait_seconds,
            allow_private_endpoints=False,
        )
        return market, told, rows

    async with new_database("template0") as url, AsyncExitStack() as stack:
        yield open_with


async def assert_tells_the_same(market, told):
    for name, answers in told["answers"].items():
        party = Party(market, name, told["keys"][name])
        for path, then in answers.items():
            # An import that waited is published, which the last test checks.
            if told["unfinished"]["working"] not in path and path != "/v1/imports":
                assert as_far_as(await party.read(path), then) == then, (name, path)
    alice = Party(market, "alice", told["keys"]["alice"])
    assert await download(alice, told["file"]) == b"A file of the customer's own."


async def go_on_as(alice):
    """What every format has: entries, receipts, a credential, an idempotency key and a login."""
    market = alice.market
    lines = (await alice.read("/v1/entries"))["items"]
    plans = {(line["agent"], line["plan"]) for line in lines if "subscription" in line["kind"]}
    assert ("acme/patient", "Patience") in plans
    paid = [each for each in (await alice.read("/v1/topups"))["items"] if each["paid_at"]]
    receipts = [await alice.read(f"/v1/topups/{each['id']}/receipt") for each in paid]
    assert [receipt["number"] for receipt in receipts] == [2, 1]
    secret = await market.inner.vault.secret_of("acme/books", "https://books.example")
    assert secret.credential == CREDENTIAL
    assert (await alice.task(key="recent"))["status"] == "completed"
    async with reading(market) as bob:
        await bob.open("/sign-in")
        assert await bob.submit("/sign-in", name="bob", password=PASSWORD) == 200


async def go_on_with(kept, carol, north):
    """A second factor, an app, a paused batch, a schedule and a deferred result still work."""
    market = carol.market
    async with reading(market) as dave:
        await dave.open("/sign-in")
        await dave.submit("/sign-in", name="dave@example.com", password=PASSWORD)
        # The code of the present period may be the one that he has used already.
        code = TOTP(kept["second_factor"]).at(market.inner.clock.now(), counter_offset=1)
        assert await dave.submit("/two-factor", code=code) == 200, dave.text
    app = App(market, kept["app"]["id"], kept["app"]["secret"])
    tokens = (await app.refresh(kept["tokens"])).raise_for_status().json()
    assert (await app.holding(tokens).read("/v1/key"))["scopes"] == ["buy"]
    await post_result(market, kept["deferred"])
    deferred = await carol.wait_for({"id": kept["deferred"]["task_id"]})
    assert deferred["output"] == {"word_count": 3}

    agent = Agent("tally", version="2", description="Counts words.")

    @agent.capability("text.tally", outputs=["word_count"], price="0.10")
    async def tally(text: str):
        """Counts words."""
        return {"word_count": len(text.split())}

    async def has_run():
        return (await carol.read(kept["schedule"]))["last_run"]["status"] == "completed"

    async with agent.serving(market.url, north.key):
        batch = await batches.resume(carol, {"id": kept["batch"]}, max_price="1")
        await carol.send(f"{kept['schedule']}/runs")
        await eventually(has_run)
    counts = [row["output"]["word_count"] for row in await batches.rows_of(carol, batch)]
    assert counts == [1, 2, 3]


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("*")), ids=lambda it: f"format {it.name}")
async def test_a_backup_opens_whole_and_goes_on(opened, folder):
    # For this long, a running step waits for the instance that had it, which is gone.
    market, told, rows = await opened(restore, folder, wait_seconds=15)
    parties = {name: Party(market, name, key) for name, key in told["keys"].items()}
    alice, unfinished = parties["alice"], told["unfinished"]

    assert as_far_as(rows, told["rows"]) == told["rows"]
    async with patient_agent(is_free := asyncio.Event()).serving(market.url, parties["acme"].key):
        await assert_tells_the_same(market, told)
        await go_on_as(alice)
        if folder.name != "1":
            await go_on_with(told["kept"], parties["carol"], parties["north"])
        is_free.set()
        await alice.send(f"/v1/tasks/{unfinished['asking']}/reply", {"message": "Two"})
        ended = [await alice.wait_for({"id": task_id}) for task_id in unfinished.values()]

    assert [task["output"] for task in ended] == [{"reply": "One Two"}, {"word_count": 3}]
    audit = await market.audit()
    assert (audit["problems"], audit["held"]) == ([], "0.000000")


async def test_a_database_of_format_1_is_upgraded_in_place_and_its_waiting_import_goes_live(opened):
    market, told, _ = await opened(load_unmigrated, FORMATS / "1")
    await assert_tells_the_same(market, told)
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
