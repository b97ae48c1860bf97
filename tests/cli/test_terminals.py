"""Terminals, pipes and shells."""

import asyncio
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from piecework.cli import output
from tests.cli.terminal import at_terminal, data, environment, piecework, run, says
from tests.harness import ok
from tests.harness.servers import PIECEWORK, clean_environment

ROWS = [("key_0123456789", 5, "日本語 \x1b[2J"), ("key_2", 1200, "one two three " * 4)]


@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        (None, ["ID                 N  NOTE", r"key_0123456789     5  日本語 \u001b[2J"]),
        (50, ["key_2           1200  one two three one two three", f"{' ' * 22}one two three"]),
        (20, ["ID    key_0123456789", "N     5"]),
    ],
)
def test_a_table_fits_its_terminal_and_keeps_ids_whole(columns, lines, monkeypatch, capsys):
    monkeypatch.setattr(output, "terminal_width", lambda _: columns)
    output.print_table(("ID", "N", "NOTE"), ROWS, "None.")
    assert "\n".join(lines) in capsys.readouterr().out


def test_wide_characters_keep_columns_in_line(capsys):
    output.print_table(("NAME", "ID"), [("日本語", "a"), ("e\u0301", "b")], "None.")
    assert capsys.readouterr().out == "NAME    ID\n日本語  a\ne\u0301       b\n"


async def test_a_list_says_when_it_is_cut_short(customer):
    cut = await run(customer, "fields list --limit 2")
    assert (len(cut.stdout.splitlines()), "--all" in cut.stderr) == (3, True)
    assert len(await data(customer, "fields list")) == 50
    assert not (await run(customer, "fields list --all")).stderr
    assert "not both" in await says(customer, "fields list --limit 2 --all", exits=2)


async def test_what_cannot_be_undone_is_asked_first(customer):
    line = f"keys revoke {(doomed := await customer.new_key()).key_id}"
    assert "give --yes" in await says(customer, line, exits=2)
    async with at_terminal(customer, line) as terminal:
        await terminal.shows("for good?")
        terminal.process.send_signal(signal.SIGINT)
        assert await terminal.process.wait() == 130
    assert (await data(doomed, "keys current"))["id"] == doomed.key_id
    async with at_terminal(customer, line) as terminal:
        await terminal.answers("for good?", "y")
        await terminal.shows("Revoked")
    await says(doomed, "keys current", exits=1)


async def test_long_work_shows_that_it_goes_on_and_no_color_is_kept_to(seller):
    seen = asyncio.Event()

    async def slowly(_):
        await seen.wait()
        return ok(word_count=1)

    await seller.sell(slowly, examples=[{"input": {"text": "one"}}])
    async with at_terminal(seller, "agents trial agent", columns=100) as terminal:
        await terminal.shows("Running the examples (")
        seen.set()
        assert not re.search(r"\x1b\[\d*m", await terminal.shows("passed."))


async def test_a_closed_pipe_a_full_disk_and_an_old_locale_end_without_a_traceback(customer):
    await customer.send("/v1/keys", {"name": "日本語"})
    variables = clean_environment() | environment(customer) | {"PYTHONIOENCODING": "latin-1"}

    async def listed(stdout):
        options = {"env": variables, "stdout": stdout, "stderr": subprocess.PIPE}
        return await asyncio.to_thread(subprocess.run, [PIECEWORK, "keys", "list"], **options)

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as full:
        ends = [await listed(each) for each in (closed, full, subprocess.PIPE)]
    assert [(each.returncode, each.stderr) for each in ends] == [
        (141, b""),
        (1, b"Error (system): No space left on device.\n"),
        (0, b""),
    ]
    assert rb"\u65e5" in ends[2].stdout


@pytest.mark.parametrize(
    ("url", "variables", "cause"),
    [
        ("http://a..b", {}, "is not an HTTP address"),
        ("{}/v1/", {}, "Leave it out"),
        ("https://market.invalid", {"HTTPS_PROXY": "ftp://proxy.invalid"}, "HTTPS_PROXY names"),
        ("{}", {"PIECEWORK_API_KEY": "pw_\udcff"}, "control character"),
    ],
)
def test_a_wrong_address_is_named_before_anything_is_sent(url, variables, cause):
    variables = {"https_proxy": None, "no_proxy": None, "NO_PROXY": None, **variables}
    url = url.format(os.environ["PIECEWORK_URL"])
    assert cause in piecework("balance", exits=1, PIECEWORK_URL=url, **variables).stderr


def test_bash_completes_commands_flags_choices_and_files(folder):
    tries = ["pay", "tasks re", "call a.b --max-p", "call a.b --on-failure r", "call a.b x=@p"]
    (folder / "page.html").touch()
    script = piecework("completion bash").stdout + "".join(
        f"COMP_WORDS=(piecework {each}); COMP_CWORD={len(each.split())}; COMPREPLY=()\n"
        f'_piecework_completion {shlex.quote(PIECEWORK)}; echo "${{COMPREPLY[@]}}"\n'
        for each in tries
    )
    printed = subprocess.check_output(["bash", "--norc", "-c", script], text=True).splitlines()
    assert printed == [
        "payouts",
        "receipt refund reply request",
        "--max-price",
        "rollback",
        "x=@page.html",
    ]


def test_a_command_for_a_client_loads_nothing_of_the_servers():
    code = (
        "import sys; from piecework.cli.main import main; "
        "main(['balance'], standalone_mode=False); print(*sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True, check=True)
    assert "No marketplace answers" in ran.stderr
    assert not set(ran.stdout.split()) & {"rich", "nats", "litestar", "sqlalchemy", "aiohttp"}
