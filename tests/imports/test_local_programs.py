"""When the source of an import is a program to run."""

import json
import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from piecework.cli.importing.commands import import_

TELLER = [sys.executable, str(Path(__file__).parents[1] / "connectors" / "older_stdio_server.py")]


def test_a_path_is_run_only_after_dashes(tmp_path):
    (script := tmp_path / "teller").write_text(f"#!/bin/sh\nexec {shlex.join(TELLER)}\n")
    script.chmod(0o755)
    run = CliRunner().invoke(import_, ["mcp", "--dry-run", "--json", "--", str(script)])
    assert [*json.loads(run.stdout)["manifest"]["runtime"]["tools"].values()] == ["tell"]
    read = CliRunner().invoke(import_, ["mcp", "--dry-run", str(script)])
    assert 'put "--" before it' in str(read.exception)
