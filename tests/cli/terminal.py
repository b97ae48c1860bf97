"""The `piecework` command, run in this process as a user would run it."""

import json
import shlex

from click.testing import CliRunner

from piecework.cli.main import main


def piecework(line, *, exits=0, input=None, **environment):
    result = CliRunner().invoke(
        main, shlex.split(line), input=input, env=environment, catch_exceptions=False
    )
    assert result.exit_code == exits, result.output
    return result


def as_json(line, **options):
    return json.loads(piecework(f"{line} --json", **options).stdout)
