"""The running server serves the manual, and every link into it leads somewhere."""

import re
from pathlib import Path
from urllib.parse import urldefrag, urljoin

import click
import pytest

import piecework
import piecework.kit
from piecework import AsyncClient, NotFound
from piecework.cli.main import main
from piecework.server.web.manual.help_links import HELP_PAGES
from piecework_schemas import errors
from tests.cli.terminal import run, says

PACKAGE = Path(piecework.__file__).parent
PUBLIC = "https://market.example"


def commands(command=main, path="piecework"):
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield f"{path} {name}", (inner := command.get_command(None, name))
        yield from commands(inner, f"{path} {name}")


def links_in_the_product():
    files = (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html"))
    for text in map(Path.read_text, files):
        yield from re.findall(r"(?<![\w/.])/docs(?:/[\w-]+)?(?:#[\w-]+)?", text)
    yield from (f"/docs/{name}" for name in HELP_PAGES.values())
    kinds = (kind for kind in vars(errors).values() if isinstance(kind, type))
    yield from (f"/docs/errors#{kind.code}" for kind in kinds if issubclass(kind, Exception))


async def test_every_link_in_the_manual_and_into_it_resolves(market, read):
    reader, anchors, broken = await read(market), {}, []
    waiting = [("the product", link) for link in {*links_in_the_product()}]
    while waiting:
        source, link = waiting.pop()
        path, anchor = urldefrag(link)
        if path not in anchors:
            is_there = await reader.open(path) == 200
            anchors[path] = {"", *(each.id for each in reader.html.css("[id]"))} if is_there else ()
            if path.startswith("/docs") and "html" in reader.answer.headers["content-type"]:
                assert ".invalid" not in reader.answer.text
                found = reader.html.css("main a, main img, .sidebar a")
                targets = (each.attributes.get("href") or each.attributes["src"] for each in found)
                waiting += [(path, urljoin(path, each)) for each in targets if ":" not in each]
        if anchor not in anchors[path]:
            broken.append((source, link))
    assert sorted(broken) == []
    assert {"/docs/security", "/docs/buying.md", "/docs/architecture.svg"} <= anchors.keys()

    assert await reader.open("/docs/buyng") == 404
    assert 'Did you mean "buying"?' in reader.text
    assert await reader.open("/docs/%2E%2E/README.md") == 404
    await reader.open("/dictionary")
    assert reader.html.css_first('main a[href="/docs/dictionary"]')


async def test_the_generated_pages_have_every_command_option_and_name(market, read):
    reader = await read(market)
    await reader.open("/docs/commands.md")
    sections = dict(re.findall(r"^#+ (.+)\n((?:(?!##).*\n)+)", reader.answer.text, re.MULTILINE))
    for path, command in commands():
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert option.hidden or (option.help and option.opts[0] in sections[path]), path
        assert command.help.split()[0] in sections[path]

    await reader.open("/docs/python-api")
    headings = {each.text() for each in reader.html.css("main h2, main h3")}
    assert {*piecework.__all__, *piecework.kit.__all__, "Client.call", "Context.now"} <= headings
    assert "**options takes max_price, prefer, " in reader.text
    await reader.open("/docs/manifest-fields")
    assert "base (amount; required): For each verified result." in reader.text


async def test_a_public_marketplace_puts_its_own_address_in_examples_and_errors(deployment, read):
    reader = await read(await deployment.start(public_url=PUBLIC))
    await reader.open("/docs/cli")
    assert f"piecework login {PUBLIC} " in reader.text
    await reader.open("/docs/settings")
    assert "by default http://127.0.0.1:8400" in reader.text

    await reader.open("/llms.txt")
    head, *sections = reader.answer.text.split("\n## ")
    assert re.match(r"# .+\n\n> .+\n", head)
    entries = [line for section in sections for line in section.splitlines()[1:] if line]
    assert all(re.fullmatch(rf"- \[.+?\]\({PUBLIC}/\S+\)(: .+)?", line) for line in entries)
    assert f"- [Security]({PUBLIC}/docs/security.md)" in entries
    await reader.open("/docs/commands.md")
    page = reader.answer.text
    await reader.open("/llms-full.txt")
    assert page in reader.answer.text
    assert reader.answer.headers["content-type"] == "text/plain; charset=utf-8"

    await reader.open("/v1/tasks")
    assert reader.answer.json()["type"] == f"{PUBLIC}/docs/errors#unauthenticated"


async def test_the_clients_errors_and_help_link_to_the_manual(market, customer):
    link = f"{market.url}/docs/errors#not_found"
    async with AsyncClient(market.url, customer.key) as client:
        with pytest.raises(NotFound) as refused:
            await client.listing("no/body")
    assert refused.value.help_url == link
    assert (await run(customer, "agents show no/body", exits=1)).stderr.endswith(f"\nSee {link}\n")
    assert f"{market.url}/docs" in await says(customer, "--help")
