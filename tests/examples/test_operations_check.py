"""The operations check on real files: what it finds, where it stops, and that nothing is lost."""

import itertools
import os
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from piecework import AgentError
from piecework.cli.local_run.runner import LocalRunner
from piecework.examples.operations_check import (
    alert_writer,
    folder_inspector,
    health_judge,
    log_archiver,
)
from tests.harness.models import scripted_model

OLD = {"app.log.1": b"one\n" * 1_000, "web/access.log-20260131": bytes(range(256))}


@pytest.fixture(scope="module")
def sellers():
    modules = (folder_inspector, health_judge, log_archiver, alert_writer)
    return LocalRunner(*(module.agent for module in modules))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("PIECEWORK_OPERATIONS_ROOT", str(tmp_path / "root"))
    for name, content in (OLD | {"app.log": b"INFO in use\n", "orders.db.1": b"data"}).items():
        write_old(tmp_path / "root/shop" / name, content)
    write_old(tmp_path / "outside/app.log", b"ERROR private\n")
    write_old(tmp_path / "outside/app.log.1", b"private\n")
    return tmp_path / "root/shop"


def write_old(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o640)
    os.utime(path, ns=(10**18 + 1,) * 2)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p: (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in files}


def step(step_id="step_1", undoes=None, seconds_left=60):
    """The rehearsal gives each call a new step, and these tests send one again."""
    return SimpleNamespace(
        step_id=step_id,
        undoes=undoes,
        seconds_left=seconds_left,
        now=datetime(2026, 1, 1, tzinfo=UTC),
        units_left=lambda meter: 100,
        count_units=lambda meter, units: None,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_logs_of_the_usual_kinds_are_read(sellers, shop, encoding):
    lines = [
        "ERROR job 17 failed",
        "\x1b[31mERROR\x1b[0m job 18 failed",
        "INFO retrying after an error",
        '{"error": null, "level": "info"}',
        '{"level":"fatal","msg":"no database at pg://app:hunter2@db, token=abc"}',
        '"GET /error HTTP/1.1" 200 512',
        '"GET /cart HTTP/1.1" 502 0',
        "2026/01/31 10:00:00 [warn] slow",
        "Finished with no error",
        "    raise error",
        "KeyError: 'sku'",
    ]
    (shop / "app.log").write_text("\r\n".join(lines), encoding)
    found = (await sellers.call("operations.inspect", {"folder_path": "./shop/"})).output
    assert [(f["severity"], f["count"], f["message"]) for f in found["log_findings"]] == [
        ("critical", 1, '{"level":"fatal","msg":"no database at pg://app:***@db, token=***"}'),
        ("error", 2, lines[0]),
        ("error", 1, lines[6]),
        ("error", 1, "KeyError: 'sku'"),
        ("warning", 1, lines[7]),
    ]
    assert (found["log_error_count"], found["old_log_bytes"]) == (5, 4_256)


@pytest.mark.parametrize(
    ("severity", "disk", "old_bytes", "verdict"),
    [
        ("warning", 90, 1_000, ("healthy", False)),
        ("error", 10, 0, ("degraded", False)),
        ("critical", 10, 0, ("failing", False)),
        ("info", 10, 2**20, ("degraded", True)),
        ("info", 99.5, 1, ("failing", True)),
    ],
)
async def test_the_verdict_is_the_rules_whatever_a_model_says(
    sellers, monkeypatch, severity, disk, old_bytes, verdict
):
    findings = [{"severity": severity, "message": "x"}]
    input = {"log_findings": findings, "disk_used_percent": disk, "old_log_bytes": old_bytes}
    async with scripted_model() as model:
        model.configure(monkeypatch)
        model.answer = {"paragraph": "All is well."}
        output = (await sellers.call("operations.judge", input)).output
    assert (output["health_status"], output["repair_advised"]) == verdict
    assert output["diagnosis"].endswith("All is well.") == (verdict[0] != "healthy")


async def test_no_path_and_no_link_leads_out_of_the_root(sellers, shop, tmp_path, monkeypatch):
    outside = tmp_path / "outside"
    (shop / "linked").symlink_to(outside)
    for name in ("app.log", "app.log.1"):
        (shop / f"soft-{name}").symlink_to(outside / name)
        (shop / f"hard-{name}").hardlink_to(outside / name)
        os.mkfifo(shop / f"pipe-{name}")
    before = snapshot(outside)
    paths = ["..", "shop/../../outside", str(outside), "shop/linked", ".alerts", "shop/app.log"]
    for path, capability in itertools.product([*paths, "x" * 300], ("inspect", "repair")):
        result = await sellers.call(f"operations.{capability}", {"folder_path": path})
        assert "folder_path: " in result.detail, (path, result)

    found = await sellers.call("operations.inspect", {"folder_path": "."})
    repair = await sellers.call("operations.repair", {"folder_path": "."})
    assert (found.outcome, "private" in str(found.output)) == ("verified", False)
    assert [each.partition(":")[0] for each in repair.output["repair_failures"]] == [
        "shop/hard-app.log.1"
    ]
    assert (snapshot(outside), repair.usage.meters) == (before, {"logs": 2})

    monkeypatch.delenv("PIECEWORK_OPERATIONS_ROOT")
    unset = await sellers.call("operations.repair", {"folder_path": "."})
    assert "PIECEWORK_OPERATIONS_ROOT" in unset.detail


def test_a_repair_and_its_undo_may_each_be_sent_again(shop):
    (shop / "fresh.log.1").write_text("It may still be written to.")
    os.utime(shop / "fresh.log.1", (step().now.timestamp() - 60,) * 2)
    before = snapshot(shop)
    repair = log_archiver.repair("shop", step())
    repaired = snapshot(shop)
    assert repair.repair_actions == [f"Compressed {name}" for name in OLD]
    assert (log_archiver.repair("shop", step()), snapshot(shop)) == (repair, repaired)

    assert log_archiver.undo("shop", step(undoes="another")) == {"repair_actions": []}
    log_archiver.undo("shop", step("step_2"), repair.repair_reference)
    log_archiver.undo("shop", step(undoes="step_1"))
    assert snapshot(shop) == before
    with pytest.raises(AgentError, match="repair_reference"):
        log_archiver.undo("shop", step(), "../1")


def test_a_newer_log_of_the_same_name_costs_neither_log(shop):
    log_archiver.repair("shop", step())
    write_old(shop / "app.log.1", b"newer")
    assert len(log_archiver.repair("shop", step()).repair_failures) == 1
    with pytest.raises(AgentError, match="taken its name"):
        log_archiver.undo("shop", step(undoes="step_1"))
    (shop / "app.log.1").rename(shop / "app.log.2")
    log_archiver.undo("shop", step(undoes="step_1"))
    assert [(shop / f"app.log.{n}").read_bytes() for n in (1, 2)] == [OLD["app.log.1"], b"newer"]


def test_a_run_that_is_out_of_time_changes_nothing(shop):
    before = snapshot(shop)
    repair = log_archiver.repair("shop", step(seconds_left=0))
    assert (repair.repair_actions, len(repair.repair_failures), snapshot(shop)) == ([], 2, before)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("is_sent_again", [False, True])
@pytest.mark.parametrize("in_undo", [False, True])
def test_a_crash_at_any_point_loses_nothing(shop, monkeypatch, in_undo, is_sent_again):
    """From the crash on, no change reaches the disk, so nothing is tidied up either."""
    before = snapshot(shop)
    runs = [lambda: log_archiver.repair("shop", step())]
    runs.append(lambda: log_archiver.undo("shop", step(undoes="step_1")))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for changes in range(50):
        if in_undo:
            runs[0]()
        with monkeypatch.context() as patch, suppress(Crash):
            count = itertools.count()
            for name in ("link", "unlink", "fchmod", "fsync"):
                patch.setattr(os, name, crashing(getattr(os, name), count, changes))
            runs[in_undo]()
        if is_sent_again:
            assert runs[0]().repair_failures == []
        runs[1]()
        assert snapshot(shop) == before
        if next(count) <= changes:
            break
    assert 10 < changes < 49


def crashing(function, count, changes):
    def call(*arguments, **named):
        if next(count) >= changes:
            raise Crash
        return function(*arguments, **named)

    return call


def test_an_alert_that_is_sent_again_is_left_once(shop):
    for _ in range(2):
        alert_writer.notify("shop", "failing", "Down.", step(), repair_failures=["a\nb"])
    [alert] = (shop.parent / ".alerts").iterdir()
    assert alert.read_text() == "FAILING: shop\nDown.\nNot repaired: a b\n"
