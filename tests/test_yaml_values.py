"""An unquoted YAML value has the type of its dictionary field, in every kind of file."""

import asyncio
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from piecework.cli.main import main
from tests.cli.terminal import environment
from tests.harness import ok

MANIFEST = """\
name: counter
version: 1.0.0
description: Counts words.
runtime: {kind: HTTP, url: "http://127.0.0.1:1/"}
capabilities:
  - id: text.count_words
    description: Counts words.
    inputs: [text]
    outputs: [word_count]
    price: 0.10
    examples:
      - {input: {text: 1.10}, output: {word_count: 01}}
"""
WORKFLOW = """\
- capability: text.count_words
  input: {text: 1.10}
  when: {field: input.summary, equals: 10}
"""
AGENT = """
from piecework import Agent

agent = Agent("echo", version="1.0.0", description="Repeats.")

@agent.capability("text.echo", outputs=["summary"], price="0.001")
async def echo(text: str):
    "Repeats a text."
    return {"summary": text}
"""
CASES = "- {name: a, capability: text.echo, input: {text: 1.10}, output: {summary: 1.10}}"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


async def printed(command, party):
    options = {"env": environment(party), "catch_exceptions": False}
    result = await asyncio.to_thread(CliRunner().invoke, main, command.split(), **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


async def test_in_examples_and_cases(seller):
    Path("agent.yaml").write_text(MANIFEST)
    Path("agent.py").write_text(AGENT)
    Path("cases.yaml").write_text(CASES)

    for read in (
        await printed("check agent.yaml --json", seller),
        (await seller.post("/v1/agents", content=MANIFEST)).json(),
        await printed("publish agent.yaml --json", seller),
    ):
        assert '{"input": {"text": "1.10"}, "output": {"word_count": 1}}' in json.dumps(read)
    evaluation = await printed("eval agent.py cases.yaml --json", seller)
    assert evaluation["totals"]["completed"] == 1


async def test_in_a_workflows_input_and_condition(seller, customer):
    def measure(assignment):
        return ok(word_count=len(assignment["input"]["text"]))

    await seller.sell(measure)
    Path("steps.yaml").write_text(WORKFLOW)

    task = await printed("workflow steps.yaml summary=10 --json", customer)

    assert task["output"] == {"word_count": len("1.10")}
