"""Help, `init` and `check`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.terminal import as_json, piecework

DOCS = Path(__file__).parents[2] / "docs"
MANIFEST = """\
name: counter
version: 1.10
description: Counts.
capabilities:
  - id: text.count_words
    description: "Counts \\e[2J\\x9b[red]words."
    inputs: [text]
    outputs: [word_count]
    price: {base: 0.10}
"""


def test_help_lists_every_command_and_loads_nothing_heavy():
    code = (
        "import sys; from piecework.cli.main import main; "
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert words >= {"init", "call", "balance", "up", "nats-config", "Examples:"}
    assert not words & {"httpx", "nats", "asyncio", "rich", "litestar", "sqlalchemy"}


def test_init_writes_a_short_agent_and_never_overwrites(folder):
    assert "piecework run agent.py" in piecework("init").stdout
    assert len((folder / "agent.py").read_text().splitlines()) < 15
    assert as_json("check agent.py")["capabilities"][0]["id"] == "text.count_words"
    (folder / "agent.py").write_text("mine")
    assert "agent.py exists" in piecework("init", exits=1).stderr
    assert (folder / "agent.py").read_text() == "mine"


@pytest.mark.parametrize(("name", "file"), [("my-bot", "my_bot.py"), ("email", "email_agent.py")])
def test_init_names_the_agent_and_hides_no_module(folder, name, file):
    piecework(f"init {name}")
    assert as_json(f"check {file}")["name"] == name


def test_init_refuses_a_name_that_no_listing_could_have(folder):
    assert "lower-case" in piecework("init ../Elsewhere", exits=2).stderr


def test_the_canonical_form_checks_as_itself(folder):
    (folder / "agent.yaml").write_text(MANIFEST, encoding="utf-16")
    canonical = piecework("check agent.yaml --json").stdout
    assert '"version": "1.10"' in canonical
    assert '"base": "0.100000"' in canonical
    assert piecework("check - --json", input=canonical).stdout == canonical


@pytest.mark.parametrize("flag", ["", "--json"])
def test_a_sellers_text_cannot_steer_the_terminal(flag):
    printed = piecework(f"check - {flag}", input=MANIFEST).stdout
    assert r"Counts \u001b[2J\u009b[red]words." in printed


def test_an_agents_own_printing_stays_out_of_the_json(folder):
    piecework("init")
    (folder / "greeting.py").write_text("print('hello')")
    (folder / "agent.py").write_text("import greeting\n" + (folder / "agent.py").read_text())
    assert as_json("check agent.py")["name"] == "word-counter"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", MANIFEST.replace("inputs", "imputs"), 'a.yaml: .*7.*Did you mean "inputs"'),
        ("a.py", "x = 1\nimport absent_module", "a.py, line 2: ModuleNotFoundError"),
        ("a.py", "\ndef broken(:", "a.py, line 2: SyntaxError"),
        ("a.py", "x = 1", "defines no Agent"),
        ("a.yaml", None, "cannot be read: No such file"),
    ],
)
def test_a_wrong_file_gets_its_cause(folder, name, content, cause):
    if content:
        (folder / name).write_text(content)
    result = piecework(f"check {name} --json", exits=1)
    assert re.search(cause, result.stderr)
    assert not result.stdout


def test_init_writes_the_agent_of_the_selling_page(folder):
    piecework("init")
    assert (folder / "agent.py").read_text() in (DOCS / "selling.md").read_text()


def test_init_tells_a_program_what_it_wrote(folder):
    assert as_json("init my-bot") == {"name": "my-bot", "file": "my_bot.py"}
