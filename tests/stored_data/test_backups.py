"""`piecework backup` and `restore`, beside live traffic and to the same audit."""

import asyncio
import json
import stat
import zipfile
from contextlib import AsyncExitStack

import asyncpg
import pytest

from piecework.server.embedded.services import embedded_services
from tests.cli.terminal import piecework
from tests.db.revisions import set_up_at
from tests.harness import eventually, never, ok
from tests.harness.files import download, listed, upload
from tests.harness.servers import Deployment

LABEL = "piecework-backup.json"


async def command(line, url=None, **options):
    """`url` is the database of `serve`. Without one, the home is that of `up`."""
    environment = {"PIECEWORK_DATABASE_URL": url, "PIECEWORK_FILES_URL": None}
    return await asyncio.to_thread(piecework, line, **options, **environment)


async def tables_in(url):
    connection = await asyncpg.connect(url)
    found = await connection.fetchval("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")
    await connection.close()
    return found


@pytest.fixture
async def empty(new_database):
    async with new_database("template0") as url:
        yield url


async def test_a_busy_marketplace_is_restored_and_goes_on(
    deployment, services, market, seller, customer, empty, tmp_path
):
    await seller.sell(ok(word_count=3), price="0.0001")
    slow = await seller.sell(never, name="slow", id="text.ponder", timeout_seconds=100)
    content = bytes(range(256)) * 3_000
    kept, lost = await upload(customer, content), await upload(customer, b"Lost")
    await upload(customer, b"")
    done = await customer.task(key="once")
    unfinished = await customer.task(capability="text.ponder", wait=0)
    await eventually(lambda: slow.calls)
    next(tmp_path.glob(f"files/*/{lost}")).unlink()
    archive, home = tmp_path / "busy.zip", tmp_path / "new"

    line = f"backup {archive} --home {tmp_path} --json"
    taking = asyncio.create_task(command(line, deployment.database_url, exits=1))
    while not taking.done():
        assert (await customer.task())["status"] == "completed"
        await asyncio.wait([taking], timeout=0.05)
    restored = await command(f"restore {archive} --home {home} --json", empty)

    taken, restored = json.loads(taking.result().stdout), json.loads(restored.stdout)
    assert (taken["files"], taken["missing_files"]) == (2, [lost])
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert (restored["audit"]["ok"], restored["unfinished_tasks"] >= 1) == (True, True)
    await market.stop()
    slow.answer = ok(word_count=7)
    async with AsyncExitStack() as stack:
        again = await Deployment(services, empty, market.host, home, stack).start()
        customer = customer.at(again)
        assert (await customer.wait_for(unfinished))["output"] == {"word_count": 7}
        assert slow.calls[0]["step_id"] == slow.calls[-1]["step_id"]
        assert await customer.task(key="once") == done
        assert (await download(customer, kept), await download(customer, lost)) == (content, 404)
        assert len(await listed(customer)) == 2
        assert (await customer.task())["status"] == "completed"
        assert (await again.audit())["problems"] == []


async def test_the_home_of_up_is_backed_up_running_or_stopped(
    deployment, market, seller, customer, tmp_path
):
    await seller.sell(ok(word_count=3))
    await customer.task()
    (tmp_path / "secret.key").write_text("s" * 32)
    home, books = tmp_path / "my-home", await market.audit()
    piped = await command(f"backup - --home {tmp_path}", deployment.database_url)

    restored = await command(f"restore - --home {home} --json", input=piped.stdout_bytes)
    await command(f"backup {tmp_path}/stopped.zip --home {home}")
    with embedded_services(home, print):
        await command(f"backup {tmp_path}/running.zip --home {home}")

    assert json.loads(restored.stdout)["audit"] == books
    assert stat.S_IMODE((home / "secret.key").stat().st_mode) == 0o600
    with zipfile.ZipFile(tmp_path / "stopped.zip") as stopped:
        assert stopped.read("home/secret.key") == b"s" * 32
        assert len(stopped.read("database.dump")) > 50_000
    assert zipfile.is_zipfile(tmp_path / "running.zip")
    for line, words in [
        (f"restore {tmp_path}/running.zip --home {home}", "is not empty"),
        (f"backup {tmp_path}/running.zip --home {home}", "exists"),
        (f"backup {tmp_path}/other.zip --home {tmp_path}/none", "There is no marketplace"),
    ]:
        assert words in (await command(line, exits=1)).stderr
    assert not list(tmp_path.glob("other*"))


async def test_a_wrong_archive_or_target_changes_nothing_and_an_old_one_migrates(
    deployment, new_database, empty, tmp_path
):
    good, bad, home = tmp_path / "good.zip", tmp_path / "bad.zip", tmp_path / "home"
    (tmp_path / "operator.key").write_text("o" * 24)
    async with new_database("template0") as old:
        assert "no marketplace" in (await command(f"backup {good}", old, exits=1)).stderr
        await set_up_at(old, "0019")
        await command(f"backup {good} --home {tmp_path}", old)
    whole = good.read_bytes()
    with zipfile.ZipFile(good) as archive:
        label, dump = json.loads(archive.read(LABEL)), archive.read("database.dump")

    def zipped(members):
        with zipfile.ZipFile(bad, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return bad.read_bytes()

    def labelled(dump=dump, **changes):
        return zipped({LABEL: json.dumps(label | changes), "database.dump": dump})

    for content, words in [
        (b"", "cut short"),
        (whole[:-30], "cut short"),
        (whole[:9_000] + bytes([whole[9_000] ^ 1]) + whole[9_001:], "damaged"),
        (zipped({"notes.txt": "Hello"}), "not an archive of"),
        (zipped({LABEL: json.dumps(label)}), "damaged"),
        (labelled(format=2), "newer Piecework"),
        (labelled(revision="9999"), "newer Piecework"),
        (labelled(dump=dump[:-200]), "pg_restore failed"),
    ]:
        bad.write_bytes(content)
        assert words in (await command(f"restore {bad} --home {home}", empty, exits=1)).stderr
    refused = await command(f"restore {good} --home {home}", deployment.database_url, exits=1)
    assert "has tables already" in refused.stderr
    assert (await tables_in(empty), home.exists()) == (0, False)

    assert "The books balance" in (await command(f"restore {good} --home {home}", empty)).stdout
    assert await tables_in(empty) == await tables_in(deployment.database_url)
