import asyncio
from datetime import timedelta

from piecework_schemas import limits
from tests.harness import eventually, ok
from tests.harness.files import (
    LaterClock,
    download,
    granted,
    listed,
    on_disk,
    try_upload,
    upload,
)

CONVERT = {"id": "file.convert", "inputs": ["document_file"], "outputs": ["report_file"]}


async def test_a_file_passes_between_two_sellers_who_see_nothing_else(
    deployment, market, seller, rival, customer
):
    elsewhere, seen = await deployment.start(), {}
    document, private = await upload(customer, b"one two three"), await upload(customer, b"mine")

    async def convert(call):
        agent = granted(elsewhere, call)
        text = await download(agent, call["input"]["document_file"])
        seen["draft"] = await upload(agent, b"a draft")
        report = await upload(agent, text.upper(), name="report.txt")
        readers = (agent, seller, market.operator, customer, rival)
        seen["unpaid"] = [await download(reader, report) for reader in readers]
        seen["private"] = await download(agent, private)
        seen["others"] = [
            (await agent.get("/v1/files")).status_code,
            (await agent.delete(f"/v1/files/{document}")).status_code,
        ]
        return ok(report_file=report)

    async def count(call):
        agent = granted(market, call)
        seen["later"] = [await download(agent, id) for id in (document, seen["draft"])]
        seen["upload"] = (await try_upload(agent, b"x")).status_code
        return ok(word_count=len((await download(agent, call["input"]["report_file"])).split()))

    await seller.sell(convert, **CONVERT)
    await rival.sell(count, id="file.count", inputs=["report_file"])
    steps = [{"capability": "file.convert"}, {"capability": "file.count"}]
    task = await customer.task(workflow=steps, input={"document_file": document})

    assert (task["status"], task["output"]["word_count"]) == ("completed", 3)
    assert seen["unpaid"] == [b"ONE TWO THREE"] * 3 + [404, 404]
    assert (seen["private"], seen["others"]) == (404, [401, 401])
    assert (seen["later"], seen["upload"]) == ([404, 404], 403)
    report = task["output"]["report_file"]
    assert await download(customer, report) == b"ONE TWO THREE"
    assert await listed(customer) == [report, private, document]
    assert await listed(seller) == [seen["draft"]]


async def test_an_input_may_name_only_the_customers_own_files(market, seller, rival, customer):
    nested = {
        "$defs": {"a/file": {"type": "string", "format": "file"}},
        "type": "array",
        "items": {"properties": {"scan": {"anyOf": [{"$ref": "#/$defs/a~1file"}, {"const": 0}]}}},
    }
    await seller.send("/v1/fields", {"name": "scans", "description": "Scans.", "schema": nested})
    await market.operator.send("/v1/fields/scans/approve")
    own, theirs, read = await upload(customer, b"own"), await upload(rival, b"theirs"), []

    async def answer(call):
        read.extend([await download(granted(market, call), id) for id in (own, theirs)])
        return ok(word_count=1)

    fields = ["document_file", "attachment_files", "scans"]
    await seller.sell(answer, inputs=["text"], optional_inputs=fields)
    for input in (
        {"document_file": theirs},
        {"document_file": "not\0an id"},
        {"attachment_files": [own, theirs]},
        {"scans": [{"scan": 0}, {"scan": theirs}]},
    ):
        step = {"capability": "text.count_words", "input": input}
        for request in ({"input": input | {"text": "a"}}, {"workflow": [step]}):
            refused = await customer.order(**request)
            assert refused.status_code == 422
            assert "this account has no file" in refused.json()["detail"]

    await customer.task(input={"text": "a", "scans": [{"scan": own}, "loose"]})
    step = {"capability": "text.count_words", "bind": {"document_file": "input.text"}}
    bound = await customer.task(workflow=[step], input={"text": theirs})
    assert (bound["error"]["code"], read) == ("invalid_input", [b"own", 404])


async def test_no_verified_result_no_file(deployment, tmp_path):
    market = await deployment.start(clock := LaterClock())
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    document, private = await upload(customer, b"given"), await upload(customer, b"not given")
    stock, made = await upload(seller, b"stock"), []

    async def make(call):
        made.append(await upload(granted(market, call), b"made"))
        return ok(report_file=made[-1], word_count=1)

    outputs = {"outputs": ["report_file", "word_count"], "accepts_checks": True}
    agent = await seller.sell(make, **CONVERT | outputs)
    order = {"capability": "file.convert", "input": {"document_file": document}}
    task = await customer.task(**order, checks={"word_count": {"min": 2}})
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
    assert await download(customer, made[0]) == 404
    assert (await seller.delete(f"/v1/files/{made[0]}")).status_code == 409

    for number, named in enumerate((document, made[0], stock, private, "no\0file")):
        answer = ok(report_file=named, word_count=1)
        await seller.sell(answer, name=f"namer{number}", **CONVERT | outputs)
        task = await customer.task(**order, agent=f"acme/namer{number}")
        outcome = task["steps"][0]["attempts"][0]["outcome"]
        assert outcome == ("verified" if named == document else "rejected")

    paid = (await customer.task(**order, agent="acme/agent"))["output"]["report_file"]
    clock.ahead = timedelta(hours=25)
    await market.inner.file_access.file_store.clear()
    assert on_disk(tmp_path) == {document, private, stock, paid}
    assert await download(granted(market, agent.calls[-1]), document) == 401


async def test_a_deleted_file_lasts_until_its_task_ends(market, seller, customer, tmp_path):
    document, deleted = await upload(customer, b"one two"), asyncio.Event()

    async def count(call):
        await deleted.wait()
        return ok(word_count=len((await download(granted(market, call), document)).split()))

    agent = await seller.sell(count, inputs=["document_file"])
    task = await customer.task(input={"document_file": document}, wait=0)
    await eventually(lambda: agent.calls)
    await customer.delete(f"/v1/files/{document}")
    assert await download(customer, document) == 404
    assert (await customer.order(input={"document_file": document})).status_code == 422
    deleted.set()

    assert (await customer.wait_for(task))["output"] == {"word_count": 2}
    await market.inner.file_access.file_store.clear()
    assert on_disk(tmp_path) == set()


async def test_a_step_uploads_within_limits(market, seller, customer, monkeypatch):
    monkeypatch.setattr(limits, "FILES_PER_STEP", 3)
    monkeypatch.setattr(limits, "STORED_BYTES_PER_ACCOUNT", 50)
    refusals = []

    async def make(call):
        tried = [await try_upload(granted(market, call), bytes(10)) for _ in range(4)]
        refusals.append(tried[-1].json()["detail"])
        return ok(attachment_files=[each.json()["id"] for each in tried if each.is_success])

    await seller.sell(make, outputs=["attachment_files"])
    counts = [len((await customer.task())["output"]["attachment_files"]) for _ in range(2)]
    assert counts == [3, 3]
    assert "3 files for one step" in refusals[0]
    assert "The customer has no room" in (await customer.order()).json()["detail"]
    assert len(refusals) == 2
