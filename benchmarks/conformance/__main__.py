"""Runs the conformance kits, and fails on any failure that `expected.toml` does not explain.

Usage: python -m benchmarks.conformance [--mcp-kit PROGRAM] [--a2a-kit FOLDER --a2a-python PYTHON]
"""

import asyncio
import json
import os
import tomllib
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

from benchmarks import rig
from benchmarks.conformance import fixtures
from piecework import Client
from piecework_schemas import wire
from piecework_schemas.manifests import Manifest

_MCP_OUTCOMES = {"SUCCESS": "passed", "FAILURE": "failed", "WARNING": "warned"}


class Check(NamedTuple):
    name: str
    outcome: str
    detail: str


async def _run(*command: str | Path, folder: str | Path | None = None, **variables: str) -> None:
    """A kit's exit status says only that something failed."""
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdout=DEVNULL, stderr=DEVNULL, env=os.environ | variables
    )
    await process.wait()


async def _mcp_checks(kit: Path, url: str, results: Path) -> list[Check]:
    """The kit runs on the Node that is installed beside it."""
    path = f"{kit.parent}{os.pathsep}{os.environ['PATH']}"
    address = f"{url}/mcp?agent=kit/mcp"
    await _run(kit, "server", "--url", address, "--suite", "all", "-o", results, PATH=path)
    return list(_read_mcp(results))


def _read_mcp(results: Path) -> Iterator[Check]:
    for report in sorted(results.glob("server-*/checks.json")):
        scenario = report.parent.name.removeprefix("server-").partition("-20")[0]
        for check in json.loads(report.read_text()):
            if outcome := _MCP_OUTCOMES.get(check["status"]):
                yield Check(f"{scenario}/{check['id']}", outcome, check.get("errorMessage", ""))


async def _a2a_checks(kit: Path, python: Path, url: str, results: Path) -> list[Check]:
    """The tests of push notifications are left out: their receiver binds every interface."""
    report, tests = results / "a2a.xml", Path("tests/compatibility")
    pushes = tests / "core_operations/test_push_notifications.py"
    options = (f"--sut-host={url}", "--transport=jsonrpc", f"--junitxml={report}")
    await _run(python, "-m", "pytest", tests, f"--ignore={pushes}", *options, folder=kit)
    return list(_read_a2a(report))


def _read_a2a(report: Path) -> Iterator[Check]:
    for case in ElementTree.parse(report).iter("testcase"):  # noqa: S314 (pytest wrote it)
        faults = [*case.iter("failure"), *case.iter("error")]
        skips = [*case.iter("skipped")]
        faults += [skip for skip in skips if skip.get("type") == "pytest.xfail"]
        if faults or not skips:
            detail = faults[0].get("message", "") if faults else ""
            yield Check(case.get("name", ""), "failed" if faults else "passed", detail)


def _report(kit: str, checks: list[Check]) -> bool:
    """Whether the kit ran, and every failure has its reason."""
    reasons = tomllib.loads(Path(__file__).with_name("expected.toml").read_text())[kit]
    explained: Counter[str | None] = Counter()
    for check in (each for each in checks if each.outcome != "passed"):
        fitting = (why for why, names in reasons.items() for it in names if fnmatch(check.name, it))
        explained[reason := next(fitting, None)] += 1
        if not reason:
            print(f"UNEXPECTED {check.name} {check.outcome}: {check.detail[:300]}")
    passed = len(checks) - explained.total()
    print(f"{kit}: {passed} of {len(checks)} checks passed")
    for reason, count in explained.items():
        print(f"{count:5} {reason or 'are UNEXPECTED'}")
    return bool(passed) and not explained[None]


async def _check(asked: Namespace, market: rig.Rig, port: int, results: Path) -> bool:
    url, verdicts = f"http://127.0.0.1:{port}", []
    async with fixtures.serving(port, market.url, market.customer_key):
        if asked.mcp_kit:
            verdicts.append(_report("mcp", await _mcp_checks(asked.mcp_kit, url, results)))
        if asked.a2a_kit:
            checks = await _a2a_checks(asked.a2a_kit, asked.a2a_python, url, results)
            verdicts.append(_report("a2a", checks))
    return bool(verdicts) and all(verdicts)


def main(asked: Namespace) -> bool:
    port = rig.free_port()
    with (
        rig.marketplace(PIECEWORK_ALLOW_PRIVATE_ENDPOINTS="1") as market,
        Client(market.url, market.operator.create_account("kit").api_key) as seller,
        TemporaryDirectory() as results,
    ):
        for field in fixtures.fields():
            seller.request("POST", "/v1/fields", body=field)
            market.operator.request("POST", f"/v1/fields/{field['name']}/approve")
        for manifest in fixtures.manifests(f"http://127.0.0.1:{port}/agent"):
            seller.publish(wire.convert(manifest, Manifest))
        return asyncio.run(_check(asked, market, port, Path(results)))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for option in ("--mcp-kit", "--a2a-kit", "--a2a-python"):
        parser.add_argument(option, type=lambda path: Path(path).absolute())
    raise SystemExit(not main(parser.parse_args()))
