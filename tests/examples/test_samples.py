"""The commands that `up --examples` prints, on its samples and a real marketplace."""

import os
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from yaml import safe_load

from piecework.examples import example_agents, samples
from tests.cli.terminal import data

ROLLED_BACK = """
- {id: repair, capability: operations.repair}
- {capability: operations.inspect, depends_on: [repair], input: {folder_path: nowhere}}
"""


def sellers_of(task):
    return {step["agent"].partition("/")[0] for step in task["steps"] if step["agent"]}


async def test_each_printed_command_does_its_job(market, customer, tmp_path, monkeypatch):
    folder = tmp_path / "my samples"
    samples.write_samples(folder, datetime.now(UTC))
    monkeypatch.setenv("PIECEWORK_OPERATIONS_ROOT", str(root := folder / "services"))
    commands = [each.removeprefix("piecework ") for each in samples.commands(folder).values()]
    # The disk that the tests run on may be full.
    check_shop = commands[2].replace("=mailer", "=shop disk_limit_percent=100")
    logs = {path: path.read_bytes() for path in (root / "shop").iterdir()}

    async with AsyncExitStack() as stack:
        for seller, agent in example_agents():
            key = (await market.account(seller)).key
            await stack.enter_async_context(agent.serving(market.url, key))
        report, listing, mailer, regex, chat = [await data(customer, each) for each in commands]
        assert regex["output"] == {"regex_pattern": r"INV\-[0-9]{1,4}"}

        undone = await customer.send(
            "/v1/tasks",
            {"workflow": safe_load(ROLLED_BACK), "input": {"folder_path": "shop"}}
            | {"on_failure": "rollback"},
            headers={"Prefer": "wait=30"},
        )
        assert {path: path.read_bytes() for path in (root / "shop").iterdir()} == logs

        for name in ("app.log.1", "app.log.2"):
            os.link(root / "shop" / name, tmp_path / name)
        stuck = await data(customer, check_shop)
        for name in ("app.log.1", "app.log.2"):
            (tmp_path / name).unlink()
        cured = await data(customer, check_shop)

    assert [len(sellers_of(task)) for task in (report, listing, mailer)] == [4, 4, 4]
    pdf = await customer.get(f"/v1/files/{report['output']['report_pdf_file']}/content")
    assert (pdf.headers["content-type"], pdf.content[:4]) == ("application/pdf", b"%PDF")
    assert "$5 a month (Mossleaf)" in report["output"]["key_findings"][0]

    banner = await customer.get(f"/v1/files/{listing['output']['banner_file']}/content")
    assert all(words in banner.text for words in ("Glowmoth", "$34.90", "A whole weekend"))
    answers = listing["output"]["buyer_answers"]
    assert [each["is_answered"] for each in answers] == [True] * 4 + [False]

    assert mailer["output"]["notification_text"].startswith("FAILING: mailer")
    assert undone["steps"][0]["status"] == "rolled_back"
    assert "Not repaired: app.log.1" in stuck["output"]["notification_text"]
    assert stuck["steps"][2]["charge"]["total"] == "0.000000"
    assert (cured["output"]["health_status"], cured["steps"][5]["status"]) == ("healthy", "skipped")
    assert len(list((root / ".alerts").iterdir())) == 2
    assert chat["output"]["stage"] == "quoted"


def test_samples_that_were_changed_stay_changed(tmp_path):
    samples.write_samples(tmp_path, datetime.now(UTC))
    (tmp_path / "products.json").write_text("[]")
    (tmp_path / "services/shop/app.log.1").unlink()
    samples.write_samples(tmp_path, datetime.now(UTC))
    assert (tmp_path / "products.json").read_text() == "[]"
    assert not (tmp_path / "services/shop/app.log.1").exists()
