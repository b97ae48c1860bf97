"""The `piecework` command, run as a user would run it."""

import asyncio
import json
import os
import pty
import shlex
import termios
from contextlib import asynccontextmanager, suppress

from click.testing import CliRunner

from piecework.cli.main import main
from tests.harness import eventually
from tests.harness.servers import PIECEWORK, clean_environment, end


def piecework(line, *, exits=0, input=None, **environment):
    result = CliRunner().invoke(
        main, shlex.split(line), input=input, env=environment, catch_exceptions=False
    )
    assert exits in (None, result.exit_code), result.output
    return result


def as_json(line, **options):
    return json.loads(piecework(f"{line} --json", **options).stdout)


def environment(party):
    return {"PIECEWORK_URL": party.market.url, "PIECEWORK_API_KEY": party.key}


async def run(party, line, **options):
    return await asyncio.to_thread(piecework, line, **options, **environment(party))


async def says(party, line, **options):
    return (await run(party, line, **options)).output


async def data(party, line, **options):
    return json.loads((await run(party, f"{line} --json", **options)).stdout)


class Terminal:
    """The keyboard and the screen of a command in a process of its own."""

    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._unseen = process, descriptor, b""

    async def shows(self, text):
        """Waits for the text, past what was waited for before. Gives what came between."""
        await eventually(lambda: text.encode() in self._read())
        between, _, self._unseen = self._unseen.partition(text.encode())
        return between.decode()

    async def answers(self, prompt, line):
        await self.shows(prompt)
        os.write(self._descriptor, f"{line}\n".encode())

    def _read(self):
        with suppress(OSError):
            self._unseen += os.read(self._descriptor, 65536)
        return self._unseen


@asynccontextmanager
async def at_terminal(party, line, columns=0):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    os.set_blocking(ours, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    variables = clean_environment() | environment(party) | {"TERM": "xterm", "NO_COLOR": "1"}
    # In a session of its own, a prompt for a secret cannot find the terminal that runs the tests.
    process = await asyncio.create_subprocess_exec(
        PIECEWORK, *shlex.split(line), env=variables, start_new_session=True, **streams
    )
    try:
        yield Terminal(process, ours)
    finally:
        await end(process)
        os.close(ours)
        os.close(theirs)
