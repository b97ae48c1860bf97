"""The clients in docs/clients.md and docs/gateways.md, run as they are written."""

import ast
import asyncio

import pytest

from tests.harness.gateways import count_words, spent
from tests.harness.javascript import JAVASCRIPT, node
from tests.manual.examples import ROOT, examples

PAGE = examples(ROOT / "docs/clients.md")
[TYPESCRIPT] = [text for language, text in PAGE if language == "ts"]
AI_SDK, A2A = [text for language, text in PAGE if language == "js"]


@pytest.fixture
async def run(tmp_path, seller, customer):
    """Runs Node in a project of the reader's own."""
    await seller.sell(count_words, name="word-counter")
    (tmp_path / "node_modules").symlink_to(JAVASCRIPT / "node_modules")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    login = {"PIECEWORK_URL": customer.market.url, "PIECEWORK_API_KEY": customer.key}
    return lambda *arguments: node(*arguments, cwd=tmp_path, **login)


async def test_a_paid_call_compiles_strictly_against_generated_types(run, tmp_path, customer):
    source = f"{customer.market.url}/openapi.json"
    await run("node_modules/.bin/openapi-typescript", source, "--output", "piecework.d.ts")
    mistake = '// @ts-expect-error\n() => client.POST("/v1/tasks", { body: { max_price: 1 } });\n'
    (tmp_path / "buy.ts").write_text(TYPESCRIPT + mistake)
    options = "--strict --module nodenext --types node --skipLibCheck"
    await run("node_modules/.bin/tsc", *options.split(), "buy.ts")

    assert await run("buy.js") == "completed 3 0.100000\n"
    assert await spent(customer) == 0.10


async def test_the_ai_sdk_and_the_a2a_sdk_buy(run, customer):
    script = f"{AI_SDK}\n{A2A}"
    generated, sent, *streamed = (await run("--input-type=module", "-e", script)).splitlines()

    assert (generated, sent) == ('{"word_count":3}', "{ word_count: 3 } 0.100000")
    assert (streamed[0], streamed[-2:]) == ("task", ["artifactUpdate", "statusUpdate"])
    assert await spent(customer) == 0.30


async def test_the_python_clients_buy_through_each_gateway(seller, customer, capsys):
    await seller.sell(count_words, name="word-counter")
    login = {"url": customer.market.url, "key": customer.key}
    mcp, a2a, openai = (text for _, text in examples(ROOT / "docs/gateways.md"))

    for text in (mcp, a2a):
        await eval(compile(text, "gateways.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {**login})
    await asyncio.to_thread(exec, openai, login)

    assert "{'word_count': 2}" in capsys.readouterr().out
    assert await spent(customer) == 0.30
