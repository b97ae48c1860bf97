"""A seller's process on a real framework, and what must hold whichever framework it is."""

import asyncio
import re
import shlex
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

from tests.cli.terminal import environment
from tests.frameworks.forecaster import (
    ANSWER,
    FORECAST,
    INPUT_TOKENS,
    LONG_REMARK,
    OPENING,
    OUTPUT_TOKENS,
    REMARK,
    forecaster,
)
from tests.harness import eventually
from tests.harness.servers import PIECEWORK, clean_environment, end
from tests.harness.streams import reading
from tests.manual.examples import ROOT, examples

NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Shop:
    def __init__(self, seller, customer, model):
        self.seller, self.customer, self.model = seller, customer, model

    async def ask(self, capability, message=None, input=None, **request):
        input = input or {"message": message}
        return await self.customer.task(capability=f"acme.{capability}", input=input, **request)

    async def follow(self, capability, message=None, input=None):
        """The finished task, and its progress and pieces."""
        task = await self.ask(capability, message, input, wait=0)
        async with reading(self.customer, task) as reader:
            await reader.to_the_end()
        return await self.customer.wait_for(task), reader.live

    async def log(self, task):
        attempt = task["steps"][0]["attempts"][0]
        return str(await self.seller.read(f"/v1/attempts/{attempt['id']}/log"))


def _start(program, arguments, folder, model, login=None, **streams):
    variables = clean_environment() | NO_TELEMETRY | (login or {})
    variables |= {"HOME": str(folder), "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-0"}
    variables.pop("PYTHONPATH", None)
    return asyncio.create_subprocess_exec(program, *arguments, cwd=folder, env=variables, **streams)


@asynccontextmanager
async def selling(file, folder, seller, customer, program=PIECEWORK):
    """Runs a file of `sellers`, beside the examples of the manual that it builds on."""
    shutil.copytree(Path(__file__).with_name("sellers"), folder := folder / "seller")
    for language, text in examples(ROOT / "docs/frameworks.md"):
        if language == "python":
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
    async with forecaster() as model:
        process = await _start(program, ["run", file], folder, model, environment(seller))

        async def is_available():
            assert process.returncode is None
            found = await customer.get("/v1/agents/acme/weather")
            return found.is_success and found.json()["available"]

        try:
            await eventually(is_available, 150)
            yield Shop(seller, customer, model)
        finally:
            await end(process)


def used(task):
    assert task["status"] == "completed", task
    return task["steps"][0]["tool_calls"], task["steps"][0]["meters"]


def tokens(requests):
    return {"input_tokens": requests * INPUT_TOKENS, "output_tokens": requests * OUTPUT_TOKENS}


def failure(task):
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000"), task
    return task["steps"][0]["attempts"][0]["detail"]


async def streams_and_is_billed(shop):
    task = await shop.ask("weather", "Tell me slowly.", wait=0)
    async with reading(shop.customer, task) as reader:
        await reader.until_text(OPENING)
        shop.model.go_on.set()
        await reader.to_the_end()
    shop.model.go_on.clear()
    assert set(reader.live[:2]) == {("progress", REMARK), ("progress", "Calling get_weather")}
    assert reader.text == ANSWER
    task = await shop.customer.wait_for(task)
    assert (task["output"], used(task)) == ({"reply": ANSWER}, (1, {"tokens": 340}))
    assert task["charge"]["total"] == "0.002680"

    task, live = await shop.follow("weather", "Be chatty.")
    assert task["output"] == {"reply": f"{LONG_REMARK}\n\n{ANSWER}"}
    assert "reset" not in dict(live)


async def counts_each_call_apart_with_its_sub_agents(shop):
    tasks = await asyncio.gather(*(shop.ask(each, "Warm?") for each in ("team", "report") * 3))
    for team, report in zip(tasks[::2], tasks[1::2], strict=True):
        assert (used(team), team["output"]) == ((2, tokens(4)), {"reply": ANSWER})
        assert (used(report), report["output"]) == ((0, tokens(1)), FORECAST)


async def stops_at_each_allowance(shop):
    before = len(shop.model.requests)
    assert "1 tool calls is spent" in failure(await shop.ask("few_calls", "Warm?"))
    assert "tokens is spent" in failure(await shop.ask("few_tokens", "Look again."))
    assert "tokens is spent" in failure(await shop.ask("few_tokens", "A huge one. " * 200))
    assert "tokens is spent" in failure(await shop.ask("few_tokens", "An endless one."))

    task = await shop.ask("weather", "An endless one, to cancel.", wait=0)
    async with reading(shop.customer, task) as reader:
        await reader.until(lambda: reader.text)
        await shop.customer.send(f"/v1/tasks/{task['id']}/cancel")
    await eventually(lambda: all(each.has_ended for each in shop.model.requests))
    assert max(each.pieces_sent for each in shop.model.asked("endless")) < 400
    assert (await shop.customer.wait_for(task))["steps"][0]["meters"]["tokens"] > 170

    task = await shop.ask("weather", "A broken one.")
    assert "sk-9" not in failure(task) + str(task)
    assert re.search("Traceback.*sk-9", await shop.log(task))
    sent = shop.model.requests[before:]
    counts = [len(shop.model.asked(word)) for word in ("again", "huge", "endless")]
    assert (counts, sum("broken" not in each.message for each in sent)) == ([3, 0, 4], 9), counts


async def remembers_a_conversation(shop):
    await shop.ask("weather", "I am in Bergen.", conversation="trip")
    await shop.ask("weather", "I am in Paris.", conversation="other")
    used(await shop.ask("weather", "And tomorrow?", conversation="trip"))
    sent = str(shop.model.requests[-1].body)
    assert all(each in sent for each in ("Be brief.", "Bergen", ANSWER, "And tomorrow?"))
    assert "Paris" not in sent


async def sells_well(shop):
    await streams_and_is_billed(shop)
    await counts_each_call_apart_with_its_sub_agents(shop)
    await stops_at_each_allowance(shop)


async def starter_runs(framework, folder, program):
    """What `piecework init` writes for a framework passes the test that it suggests."""
    async with forecaster() as model:

        async def piecework(*arguments):
            process = await _start(program, arguments, folder, model, stdout=PIPE)
            printed = (await process.communicate())[0].decode()
            assert process.returncode == 0, printed
            return printed

        advice = await piecework("init", "--framework", framework)
        printed = await piecework(*shlex.split(re.search("piecework (test .*)", advice)[1]))
    assert ("word_count: 3" if framework == "fastmcp" else "Take a hat.") in printed
