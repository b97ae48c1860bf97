"""No account fills the disk, and no agent works for a result that cannot be stored."""

import errno
from random import Random

import pytest

from piecework.server.files import storage
from piecework_schemas import limits
from piecework_schemas.limits import KIB, MIB
from tests.harness import capability, eventually, failure, manifest, ok
from tests.harness.files import download, granted, on_disk, try_upload, upload
from tests.harness.imports import INTEGER, TEXT, api, ask_import

REPORT = {"id": "text.report", "outputs": ["report_file"]}


class SmallDisk:
    """A disk of 10 MiB, with a reserve of 2, on which only files and `other_bytes` take room."""

    def __init__(self, home):
        self.home, self.other_bytes = home, 0

    def usage(self, _):
        used = self.other_bytes + sum(f.stat().st_size for f in self.home.glob("files/*/*"))
        return 10 * MIB, used, 10 * MIB - used


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", (small := SmallDisk(tmp_path)).usage)
    return small


@pytest.fixture
def small_quota(monkeypatch):
    monkeypatch.setattr(limits, "UNFUNDED_BYTES_PER_ACCOUNT", MIB)


def reporter(market, size=300 * KIB):
    async def report(call):
        stored = await try_upload(granted(market, call), bytes(size))
        return ok(report_file=stored.json()["id"]) if stored.is_success else failure(retryable=True)

    return report


async def until_refused(send):
    """How many were taken, and the refusal."""
    for number in range(100):
        if not (response := await send(number)).is_success:
            return number, response
    pytest.fail("Nothing was refused.")


async def pieces(count):
    for _ in range(count):
        yield bytes(256 * KIB)


async def test_an_account_without_money_has_a_small_quota_until_it_has_some(market):
    visitor = await market.account("visitor")
    count, refusal = await until_refused(lambda _: try_upload(visitor, bytes(12 * MIB)))
    assert (count, refusal.status_code) == (4, 413)
    assert "add any amount of credit" in refusal.text
    assert "never had money" in (await try_upload(visitor, pieces(12))).text

    await market.operator.send("/v1/accounts/visitor/credits", {"amount": "0.01", "reason": "Try"})
    await upload(visitor, bytes(12 * MIB))


@pytest.mark.parametrize("way", ["versions", "fields", "imports", "quotes", "tasks", "results"])
async def test_rows_count_against_that_quota_too(market, seller, customer, small_quota, way):
    visitor, words = await market.account("visitor"), Random(1).randbytes(2_000).hex()
    large = {"capability": "text.summarise", "input": {"text": words * 30}}
    answer = ok(summary=words * 30 if way == "results" else "Short.")
    await seller.sell(answer, id="text.summarise", outputs=["summary"], price={"base": "0"})
    wordy = [capability(id=f"visitor.job{n}", description=words) for n in range(30)]
    schema = {"type": "string", "enum": [f"{n}{words}" for n in range(10)]}
    document = api(("count", {"text": TEXT}, {"word_count": INTEGER})) | {"x-more": words * 300}
    field = {"description": "One of some long words.", "schema": schema}
    send = {
        "versions": lambda n: visitor.post("/v1/agents", manifest(*wordy, version=f"1.0.{n}")),
        "fields": lambda n: visitor.post("/v1/fields", {"name": f"long_word_{n}", **field}),
        "imports": lambda _: ask_import(visitor, document),
        "quotes": lambda _: visitor.post("/v1/quotes", large),
        "tasks": lambda _: visitor.order(**large),
        "results": lambda _: visitor.order(capability="text.summarise"),
    }[way]

    count, refusal = await until_refused(send)

    assert count < 30
    assert refusal.status_code in (413, 429)
    assert "never had money" in refusal.text
    assert (await customer.task(**large))["status"] == "completed"


async def test_a_full_account_can_restart_its_agent_and_sell_files(market, customer, small_quota):
    seller = await market.account("acme")
    agent = await seller.sell(reporter(market, 2 * MIB), **REPORT)
    await until_refused(lambda _: try_upload(seller, bytes(MIB // 8)))
    await until_refused(lambda n: seller.post("/v1/agents", manifest(name=f"more{n}")))
    again = manifest(capability(**REPORT), runtime={"kind": "http", "url": agent.url})

    await seller.send("/v1/agents", again)
    assert (await customer.task(capability="text.report"))["status"] == "completed"


async def test_many_sign_ups_share_one_allowance(market, small_quota, monkeypatch):
    monkeypatch.setattr(limits, "UNFUNDED_BYTES_IN_ALL", 2 * MIB)

    async def sign_up_and_upload(number):
        asked = {"name": f"visitor{number}", "admitted": False}
        key = (await market.operator.send("/v1/accounts", asked))["api_key"]
        return await try_upload(granted(market, {"grant": key}), bytes(900 * KIB))

    count, refusal = await until_refused(sign_up_and_upload)
    assert (count, refusal.status_code) == (3, 413)
    await upload(await market.account("admitted"), bytes(900 * KIB))


async def test_uploads_stop_at_the_reserve_and_paid_work_goes_on(
    disk, market, seller, customer, tmp_path
):
    visitor = await market.account("visitor")
    await seller.sell(reporter(market), **REPORT)

    count, refusal = await until_refused(lambda _: try_upload(visitor, bytes(MIB)))
    assert (count, refusal.status_code) == (6, 503)
    assert (await try_upload(customer, pieces(40))).status_code == 503
    assert (await until_refused(lambda _: try_upload(customer, bytes(MIB))))[0] == 2
    assert len(on_disk(tmp_path)) == 8

    assert (await customer.task(capability="text.report"))["status"] == "completed"
    assert await market.is_healthy()


async def test_a_full_disk_is_told_and_no_files_are_ordered(disk, market, seller, customer):
    async def fill_the_disk(_):
        disk.other_bytes = 10 * MIB
        await eventually(lambda: market.inner.file_access.disk.problem)
        return ok(word_count=3)

    await seller.sell(fill_the_disk, name="counter")
    agent = await seller.sell(reporter(market), inputs=["word_count"], **REPORT)
    steps = [{"capability": "text.count_words"}, {"capability": "text.report"}]

    task = await customer.task(workflow=steps)
    assert task["steps"][1]["error"]["code"] == "storage_failed"
    assert (await customer.order(workflow=steps)).status_code == 503
    assert agent.calls == []
    ready = await market.http.get("/readyz")
    assert (ready.status_code, "disk is nearly full" in ready.text) == (503, True)

    disk.other_bytes = 0
    assert await market.is_healthy()


async def test_a_result_that_cannot_be_stored_is_not_ordered_again_or_blamed(
    deployment, market, seller, rival, customer, monkeypatch
):
    elsewhere = await deployment.start()
    agents = [await each.sell(reporter(elsewhere), **REPORT) for each in (seller, rival)]
    before = [await market.operator.read(f"/v1/agents/{name}/agent") for name in ("acme", "rival")]

    async def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as broken:
        broken.setattr(storage, "write", no_space)
        task = await customer.task(capability="text.report")

        assert (task["error"]["code"], task["charge"]["total"]) == ("storage_failed", "0.000000")
        assert (await customer.at(elsewhere).order(capability="text.report")).status_code == 503
        assert sum(len(agent.calls) for agent in agents) == 1
        assert not await elsewhere.is_healthy()
    after = [await market.operator.read(f"/v1/agents/{name}/agent") for name in ("acme", "rival")]
    assert after == before

    await eventually(elsewhere.is_healthy)
    assert (await customer.task(capability="text.report"))["status"] == "completed"


async def test_an_input_that_cannot_be_read_is_not_the_agents_fault(
    market, seller, customer, tmp_path
):
    async def count(call):
        await download(granted(market, call), call["input"]["document_file"])
        return failure(retryable=True)

    agent = await seller.sell(count, id="file.count", inputs=["document_file"])
    file_id = await upload(customer, b"one two")
    next(tmp_path.glob(f"files/*/{file_id}")).unlink()

    task = await customer.task(capability="file.count", input={"document_file": file_id})
    assert (task["error"]["code"], len(agent.calls)) == ("storage_failed", 1)


async def test_keys_count_against_the_quota_of_an_account_without_money(market, monkeypatch):
    visitor = await market.account("visitor")
    monkeypatch.setattr(limits, "UNFUNDED_BYTES_PER_ACCOUNT", 20 * KIB)
    count, refusal = await until_refused(lambda n: visitor.post("/v1/keys", {"name": f"key {n}"}))
    assert (count, refusal.status_code) == (19, 413)


async def test_a_server_with_the_wrong_folder_stores_and_deletes_nothing(deployment, tmp_path):
    customer = await (await deployment.start()).account("alice")
    kept, deleted = await upload(customer, b"kept"), await upload(customer, b"deleted")
    astray = await deployment.start(home=str(elsewhere := tmp_path / "elsewhere"))

    assert (await try_upload(customer.at(astray), b"new")).status_code == 503
    await customer.at(astray).delete(f"/v1/files/{deleted}")
    await (await deployment.start()).inner.file_access.file_store.clear()
    assert on_disk(tmp_path) == {kept}

    (elsewhere / "files-lost").touch()

    async def takes_uploads():
        return (await try_upload(customer.at(astray), b"new")).is_success

    await eventually(takes_uploads)
