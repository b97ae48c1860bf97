"""What holds for every command: its help, its flags, and that together they cover the API."""

import logging
import re
import shlex

import click
import pytest

from piecework.cli.main import main
from tests.cli.terminal import data, piecework, run
from tests.harness import ok

#: They run until they are stopped, or write no data.
WITHOUT_JSON = {"up", "serve", "run", "bridge", "completion", "nats-config", "reset-secrets"}
#: They start servers or programs, reach other hosts, or have tests of their own that they need.
NOT_RUN = {"up", "serve", "demo", "run", "bridge", "test", "eval", "import", "doctor", "backup"}
NOT_RUN |= {"restore", "nats-config", "completion", "login", "logout", "init", "check"}
NOT_RUN |= {"stripe-check", "reset-secrets"}
ROUTES_WITHOUT_A_COMMAND = {
    "POST /v1/capabilities/{id}/cases": "`cases add` posts a whole file as a batch",
    "POST /v1/agents/{account}/{name}/credentials": "`run` and `bridge` get them for themselves",
    "POST /v1/sign-up": "`login --sign-up` posts it",
    "POST /v1/recall": "only an agent may, with the grant of an attempt",
    "POST /v1/attempts/{id}/result": "only an agent may, with the token of an attempt",
    "GET /v1/bulk-refunds/{id}": "`quarantines refunds` lists the same",
    "POST /v1/stripe/events": "Stripe calls it",
    "GET /v1/topups/{id}/return": "Stripe sends a browser there",
    "GET /v1/statements/{book}/{month}/lines": "`statements download` has the same lines",
    "POST /v1/proposals/approve": "`fields approve` does the same for one proposal",
}
FILES = {
    "page.html": "<title>A page</title>",
    "cases.yaml": """
        - {name: a, capability: text.count_words, input: {text: a}, output: {word_count: 3}}
    """,
    "rows.csv": "text\none two\n",
    "contract.pdf": "%PDF",
    "contract.yaml": "{inputs: [page_html], outputs: [page_title]}",
    "dictionary.json": '[{"name": "hat", "description": "A hat.", "schema": {"type": "string"}}]',
    "tools.json": '{"tools": [{"name": "echo", "description": "Echoes.", "inputSchema": {}}]}',
    "manifest.yaml": """
        name: page-reader
        version: 1.0.0
        description: Reads pages.
        capabilities:
          - {id: a.b, description: Reads., inputs: [text], outputs: [summary], price: {base: 1}}
    """,
}


def commands(group=main, path=()):
    for name in group.list_commands(context := click.Context(group)):
        yield (*path, name), (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def leaves():
    return [(path, each) for path, each in commands() if not isinstance(each, click.Group)]


def examples(command):
    """The words of each call of `piecework`, without the shell's own."""
    text = (command.help or "").partition("Examples:")[2].replace("\\\n", "")
    calls = re.findall(r"(?:^ *|\| |&& |\$\()piecework ([^|&<>)\n]*)", text, re.MULTILINE)
    return [shlex.split(call, comments=True) for call in calls]


def parse(words):
    command, context = main, None
    while isinstance(command, click.Group):
        context = click.Context(command, context)
        _, command, words = command.resolve_command(context, words)
    command.make_context(command.name, words, context)


def flags(command):
    return {flag for option in command.params for flag in option.opts}


def test_every_command_has_an_example_of_itself_and_every_example_parses(folder):
    (folder / "monday.zip").touch()
    for path, command in [((), main), *commands()]:
        assert any(tuple(words[: len(path)]) == path for words in examples(command)), path
        for words in examples(command):
            parse(words)


def test_a_flag_is_explained_and_means_the_same_everywhere():
    for path, command in leaves():
        assert all(each.help for each in command.params if isinstance(each, click.Option)), path
        assert ("--json" in flags(command)) != (path[0] in WITHOUT_JSON), path
        if command.help.startswith("List "):
            assert flags(command) >= {"--limit", "--all"}, path
        if path[-1] in ("delete", "erase", "revoke", "retire", "withdraw"):
            assert "--yes" in flags(command), path


def test_help_groups_the_commands_and_gives_each_one_line():
    listed = piecework("--help", COLUMNS="80").stdout.partition("Get started:")[2]
    rows = re.findall(r"^  ([a-z-]+)  +(.*)", listed, re.MULTILINE)
    assert [name for name, _ in rows] == main.list_commands(None)
    assert all(re.search(r"[^.]\.$", summary) for _, summary in rows)


@pytest.mark.parametrize(
    ("line", "offer"),
    [
        ("balanse", '"balance"'),
        ("cancel task_1", '"tasks cancel" or "batches cancel" or "subscriptions cancel"'),
        ("tasks lsit", "'list'"),
        ("balance --jsno", "--json"),
    ],
)
def test_a_slip_is_met_with_the_nearest_command(line, offer):
    assert re.search(f"Did you mean '?{offer}", piecework(line, exits=2).stderr)


async def test_the_examples_reach_every_route_of_the_api(folder, market, seller, caplog):
    for name, content in FILES.items():
        (folder / name).write_text(content)
    await seller.sell(ok(word_count=3))
    await data(market.operator, "accounts credit operator 1")
    own = {"https://example.com": market.host(b"").url, "_ID": "_1"}
    own = {"TASK_ID": (await market.operator.task())["id"], **own}
    lines = ["import mcp tools.json --dry-run --online", "call text.count_words text=a --quote"]
    for path, command in leaves():
        agreed = ["--yes"] * ("--yes" in flags(command))
        lines += [shlex.join(each + agreed) for each in examples(command) if path[0] not in NOT_RUN]

    with caplog.at_level(logging.INFO, "httpx"):
        for line in lines:
            line = re.sub("|".join(own), lambda found: own[found[0]], line)
            result = await run(market.operator, line, exits=None, input="", PETS_KEY="secret")
            assert result.exit_code != 2, (line, result.stderr)

    asked = "\n".join(f"{r.args[0]} {r.args[1].path}" for r in caplog.records if r.name == "httpx")
    paths = (await market.stranger.read("/openapi.json"))["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    unreached = {
        route
        for route in routes
        if " /v1/" in route
        and not re.search(f"^{re.sub('{.*?}', '[^/ ]+', route)}$", asked, re.MULTILINE)
    }
    assert unreached == ROUTES_WITHOUT_A_COMMAND.keys()
