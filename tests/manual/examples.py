"""The fenced examples of the manual, and a reader who types them in."""

import asyncio
import os
import re
import runpy
import shlex
from pathlib import Path
from subprocess import PIPE

from tests.cli.terminal import says

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Each one's language and text, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = (re.sub(r"(^| +)# .*", "", line) for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line]


class Reader:
    """Saves an example that begins with `# FILE`, and runs the others as the given party.

    `TASK_ID` and its like stand for the last such id that a command printed. `before` has,
    by command, a function of the reader that sets up what the page takes for granted there.
    """

    def __init__(self, party, stack, left_out, before=()):
        self._party, self._stack, self._left_out = party, stack, left_out
        self._before = dict(before)
        self._ids = {}
        self.printed = {}

    async def follow(self, page):
        for language, text in examples(page):
            if named := re.match(r"# (\S+)\n", text):
                Path(named[1]).write_text(text)
            elif language == "python":
                await asyncio.to_thread(exec, text, {})
            elif language == "sh":
                for line in commands(text):
                    await self.type(line)

    async def type(self, line):
        if line.startswith(self._left_out):
            return
        if prepare := self._before.pop(line, None):
            await prepare(self)
        line = re.sub(r"\b([A-Z]+)_ID\b", lambda found: self._ids[found[1].lower()], line)
        printed = self.printed[line] = await self._run(os.path.expandvars(line))
        self._ids |= {id[1]: id[0] for id in re.finditer(r"\b([a-z]+)_[0-9a-f]{16,}", printed)}

    async def _run(self, line):
        match shlex.split(line):
            case ["piecework", "run", file]:
                serving = runpy.run_path(file)["agent"].serving()
                await self._stack.enter_async_context(serving)
                return ""
            case ["piecework", *arguments]:
                return await says(self._party, shlex.join(arguments))
            case ["curl", *arguments]:
                return await _curl(arguments)
        raise AssertionError(f"No way to run this, and it is not left out: {line}")


async def _curl(arguments):
    strict = ("--silent", "--fail-with-body", "--noproxy", "*")
    curl = await asyncio.create_subprocess_exec("curl", *strict, *arguments, stdout=PIPE)
    printed, _ = await curl.communicate()
    assert curl.returncode == 0, printed
    return printed.decode()
