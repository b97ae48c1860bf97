"""The customer's pages of the manual, run against the example agents."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from pathlib import Path

import click

from piecework.cli.main import main
from piecework.examples import example_agents, sample_page
from tests.cli.terminal import data, environment, says

DOCS = Path(__file__).parents[2] / "docs"


def blocks(language):
    text = "".join((DOCS / f"{page}.md").read_text() for page in ("buying", "workflows", "cli"))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


async def test_the_examples_run(folder, monkeypatch, market):
    customer = await market.account("alice", credit="10")
    (folder / "page.html").write_text(sample_page())
    (folder / "pages.json").write_text(json.dumps([sample_page()] * 2))
    digest, fan_out = blocks("yaml")
    (folder / "digest.yaml").write_text(digest)
    shell = "".join(blocks("sh")).replace("\\\n", "")
    orders = re.findall("^piecework ((?:call|want|workflow) .*)", shell, re.MULTILINE)
    assert (len(orders), len(blocks("python"))) == (5, 4)

    async with AsyncExitStack() as stack:
        for seller, agent in example_agents():
            key = (await market.account(seller)).key
            await stack.enter_async_context(agent.serving(market.url, key))
        for line in orders:
            await says(customer, line)
        fanned = await data(customer, "workflow - pages_html=@pages.json", input=fan_out)
        for name, value in environment(customer).items():
            monkeypatch.setenv(name, value)
        for program in blocks("python"):
            await asyncio.to_thread(exec, program, {})

    assert len(fanned["output"]["page_text"]) == 2
    assert [task["status"] for task in await data(customer, "tasks list")] == ["completed"] * 9


def test_the_page_on_the_command_names_every_command():
    page, context = (DOCS / "cli.md").read_text(), click.Context(main)
    for name in main.list_commands(context):
        assert f"`{name}" in page
        for inner in getattr(main.get_command(context, name), "commands", ()):
            assert re.search(f"`{name} (?:[^;|]*`)?{inner}`", page), (name, inner)
