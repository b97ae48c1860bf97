"""The SDK distribution in a new environment, with the oldest libraries that it accepts."""

import asyncio
import json
import shlex
import subprocess
import sys
import tomllib
import venv
from importlib import metadata

import pytest

from tests.cli.terminal import environment
from tests.harness import eventually
from tests.harness.models import says, scripted_model
from tests.harness.servers import clean_environment, end
from tests.servers.test_wheel import ROOT, build, run

SOURCE = ROOT / "deploy" / "sdk"
PROJECT = tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]
MAX_DISTRIBUTIONS = 25
CASES = """
- {name: three, capability: text.count_words, input: {text: a b c}, output: {word_count: 3}}
"""
WRITER = '''
from piecework import Agent, Context
from piecework.kit import Model

agent = Agent("writer", version="1.0.0", description="Summarises texts.")
model = Model.configured()


@agent.capability("text.brief", outputs=["summary"], price="0.001")
async def brief(text: str, context: Context):
    """Summarises a text in one sentence."""
    return {"summary": await model.write("Summarise it.", text, context)}
'''


class Install:
    def __init__(self, folder):
        self.folder = folder
        self.wheel = build("wheel", SOURCE, folder / "wheel")
        venv.create(folder / "venv", symlinks=True)
        self.program = folder / "venv" / "bin" / "piecework"

    def add_oldest(self, requirements):
        pip = (sys.executable, "-m", "pip", "--python", self.program.with_name("python"))
        oldest = [each.replace(">=", "==") for each in requirements]
        run(*pip, "install", "--no-compile", self.wheel, *oldest, cwd=self.folder)

    def distributions(self):
        [site] = self.folder.glob("venv/lib/*/site-packages")
        return [each.name for each in metadata.distributions(path=[str(site)])]

    def start(self, line, variables, **streams):
        inherited = {k: v for k, v in clean_environment().items() if k != "PYTHONPATH"}
        return asyncio.create_subprocess_exec(
            self.program, *shlex.split(line), cwd=self.folder, env=inherited | variables, **streams
        )

    async def piecework(self, line, exits=0, **variables):
        """Its standard output, or its standard error if it is meant to fail."""
        process = await self.start(line, variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = (each.decode() for each in await process.communicate())
        assert process.returncode == exits, output + errors
        return errors if exits else output


@pytest.fixture
def sdk(tmp_path):
    install = Install(tmp_path)
    install.add_oldest(PROJECT["dependencies"])
    return install


async def test_the_sdk_alone_writes_tests_sells_and_calls_an_agent(sdk, market, seller, customer):
    assert len(sdk.distributions()) <= MAX_DISTRIBUTIONS
    assert (await sdk.piecework("--version")).split()[-1] == metadata.version("piecework")
    assert "nats-config" in await sdk.piecework("--help")

    await sdk.piecework("init")
    assert "is well formed" in await sdk.piecework("check agent.py")
    assert "word_count: 2" in await sdk.piecework("test agent.py text='a b'")
    (sdk.folder / "cases.yaml").write_text(CASES)
    assert "1 of 1" in await sdk.piecework("eval agent.py cases.yaml")

    async def is_available():
        found = await sdk.piecework("agents list --json", **environment(customer))
        return any(listing["available"] for listing in json.loads(found))

    agent = await sdk.start("run agent.py", environment(seller))
    try:
        await eventually(is_available)
        call = "call text.count_words text='a b c' --json"
        task = json.loads(await sdk.piecework(call, **environment(customer)))
    finally:
        await end(agent)
    assert (task["output"], task["charge"]["total"]) == ({"word_count": 3}, "0.001000")
    assert "Agents can log in" in await sdk.piecework("doctor", **environment(seller))

    for line in ("up --home market", "doctor serve", "bridge time.yaml -- server"):
        [error] = (await sdk.piecework(line, exits=1)).splitlines()
        assert "needs the full install" in error

    (sdk.folder / "writer.py").write_text(WRITER)
    async with scripted_model() as model:
        model.answer = lambda _: says("Short.", tokens=10)
        named = {"PIECEWORK_AGENT_MODEL": "scripted", "PIECEWORK_AGENT_MODEL_URL": model.url}
        [error] = (await sdk.piecework("test writer.py text=a", exits=1, **named)).splitlines()
        assert 'needs the extra "model"' in error
        await asyncio.to_thread(sdk.add_oldest, PROJECT["optional-dependencies"]["model"])
        assert "summary: Short." in await sdk.piecework("test writer.py text=a", **named)
