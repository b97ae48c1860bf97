"""Every example in the manual is well formed, and those of the pages to start from are run.

tests/cli/test_mentions.py checks the commands and flags on the other pages.
"""

import json
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import pytest
import yaml

from piecework.examples import example_agents, sample_page
from piecework_schemas import messages
from tests.cli.terminal import environment, piecework, says
from tests.harness import Party, ok
from tests.harness.imports import TEXT, api, imported
from tests.manual.examples import PAGES, ROOT, Reader, examples

#: The pages that each reader follows, in order, on one marketplace.
CUSTOMERS = (
    "README",
    "docs/buying",
    "docs/tasks",
    "docs/workflows",
    "docs/batches",
    "docs/labels",
    "docs/schedules",
    "docs/files",
    "docs/cli",
)
SELLERS = (
    "docs/selling",
    "docs/accuracy",
    "docs/releases",
    "docs/adapters",
    "docs/streaming",
    "docs/catalog",
    "docs/answer-keys",
    "docs/manifests",
)
OPERATORS = ("docs/operating", "docs/site", "docs/money", "docs/dictionary")

LEFT_OUT = (
    # They install, start or point at a marketplace. The fixtures stand in for them.
    *("make ", "pip install", "source ", "export ", "eval "),
    *("piecework up", "piecework login", "piecework doctor"),
    # It needs the home of `up`.
    "piecework backup",
    # It needs a listing that rivals have outvoted, as in tests/accuracy/test_quarantines.py.
    "piecework quarantines requalify",
)

MESSAGES = (
    *(messages.Assignment, messages.Result, messages.Control),
    *(messages.Heartbeat, messages.Hire, messages.Update),
)


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    """The reader's home and working directory, with the files that the pages take for granted."""
    monkeypatch.chdir(home := tmp_path_factory.mktemp("reader"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (home / ".piecework").mkdir()
    for name in ("page.html", ".piecework/page.html"):
        (home / name).write_text(sample_page())
    (home / "pages.json").write_text(json.dumps([sample_page()] * 2))


def preparations(market):
    """By command, what must happen before the reader types it."""

    async def rule(decision):
        await says(market.operator, f"quarantines {decision} --reason Test")

    async def release_and_upgrade(reader):
        await rule("release bob/word-counter")
        Path("next.py").write_text(Path("agent.py").read_text().replace("1.0.0", "1.1.0"))
        await reader.type("piecework run next.py")

    async def quarantine_acme(reader):
        key = re.search(r"\bpw_\S+", reader.printed["piecework accounts create acme"])[0]
        await Party(market, "acme", key).sell(ok(word_count=7), name="word-counter")
        await rule("impose acme/word-counter")

    async def declare_alike(_):
        library = api(("find", {"shelf_mark": TEXT}, {}), url=market.host(b"").url)
        for name in ("north", "south"):
            await imported(await market.account(name), library)

    return {
        "piecework quarantines list": lambda _: rule("impose bob/word-counter"),
        "piecework agents versions word-counter": release_and_upgrade,
        "piecework quarantines queue": quarantine_acme,
        "piecework fields common": declare_alike,
    }


async def test_a_reader_can_follow_the_pages_to_start_from(folder, monkeypatch, market):

    async def follow(party, pages, *first):
        for name, value in environment(party).items():
            monkeypatch.setenv(name, value)
        async with AsyncExitStack() as running:
            reader = Reader(party, running, LEFT_OUT, preparations(market))
            for line in first:
                await reader.type(line)
            for page in pages:
                await reader.follow(ROOT / f"{page}.md")

    async with AsyncExitStack() as stack:
        for seller, agent in example_agents():
            if {each.id.split(".")[0] for each in agent.manifest().capabilities} & {
                "page",
                "report",
            }:
                key = (await market.account(seller)).key
                await stack.enter_async_context(agent.serving(market.url, key))
        await follow(customer := await market.account("alice", credit="10"), CUSTOMERS)
        Path("agent.py").unlink()
        await follow(seller := await market.account("bob", credit="10"), SELLERS)
        await follow(
            market.operator,
            OPERATORS,
            "piecework accounts credit operator 1 --reason Test",
            "piecework call page.extract page_html=@page.html --agent scholar/careful-reader",
        )

    for party in (customer, seller):
        tasks = (await party.read("/v1/tasks"))["items"]
        assert {task["status"] for task in tasks} == {"completed"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_well_formed(page, tmp_path):
    for language, text in examples(page):
        if language == "python":
            compile(f"async def example():\n{re.sub('(?m)^', ' ', text)}", page.name, "exec")
        elif language == "json":
            json.loads(text)
        elif language == "yaml" and "version" in yaml.safe_load(text):
            (manifest := tmp_path / "manifest.yaml").write_text(text)
            piecework(f"check {manifest}")


def test_the_protocols_examples_are_its_messages():
    page = examples(ROOT / "docs/agent-protocol.md")
    shown = [json.loads(text) for language, text in page if language == "json"]
    for message in shown:
        whole = shown[0] | message if "replies" in message else message
        assert any(is_a(kind, whole) for kind in MESSAGES), message


def is_a(kind, message):
    try:
        read = msgspec.convert(message, kind)
    except msgspec.ValidationError:
        return False
    return message.keys() <= {*read.__struct_fields__, read.__struct_config__.tag_field}
