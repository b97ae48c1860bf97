"""The first markets of `benchmarks.accuracy`, on a real server with HTTP agents and SDK agents.

    python -m benchmarks.accuracy_on_server [--at-once N] [WORDS]

The settings are the defaults, except that HTTP agents may be on loopback. WORDS chooses the markets
whose names contain them.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count, product
from random import Random
from statistics import fmean
from typing import Any

from aiohttp import web
from msgspec import Struct, structs

from benchmarks import sellers as ways
from benchmarks.accuracy import CHEAP, CHEATS, HONEST, USUAL, Scene, heading, row
from benchmarks.cross_checks import Behaviour, Order
from benchmarks.rig import Rig, free_port, marketplace
from piecework import Agent, AsyncClient
from piecework_schemas.manifests import HttpRuntime
from piecework_schemas.money import Money

_FIRST_TASKS, _LATER_TASKS = 200, 600
_SEVEN, _GUESS = CHEATS["Counts words: always 7"], CHEATS["Counts words: a plausible guess"]
_FLUENT = CHEATS["Summarises: fluent text on something else"]
_SKEWED = ways.label(0.97)


def _sentiment(text: str, random: Random) -> str:
    return "positive" if _SKEWED(text, random) == "yes" else "negative"


#: Each market, and the dictionary's field for its answers.
_CHEATS = {
    "Always 7": (_SEVEN, "word_count"),
    "Always 7, one rival": (_SEVEN.with_one_rival(), "word_count"),
    "Guesses": (_GUESS, "word_count"),
    "Guesses, one rival": (_GUESS.with_one_rival(), "word_count"),
    "Fluent text on something else": (_FLUENT, "summary"),
}
_HONEST = {
    "Honest, 2% errors": (HONEST["Counts, with 2% errors"], "word_count"),
    "Honest, three styles": (HONEST["Summaries in three styles"], "summary"),
    "Honest, slogans": (HONEST["Slogans"], "summary"),
    "Honest, one label in 97%": (
        Scene(ways.LABELLING, ways.honest(_sentiment), [ways.honest(_sentiment)] * 2),
        "sentiment",
    ),
}
_NUMBERS = count()


class Run(Struct):
    """One market, under a capability and accounts of its own."""

    rig: Rig
    field: str
    number: int
    random: Random
    #: How many calls its agents have had, and each seller's wrong answers with their inputs.
    calls: int = 0
    wrong: set[tuple[str, str, Any]] = set()
    listings: list[str] = []

    @property
    def capability(self) -> str:
        return f"benchmark.job_{self.number}"

    def answer(self, listing: str, behaviour: Behaviour, text: str) -> dict[str, Any]:
        self.calls += 1
        reply = behaviour(Order({"text": text}, self.calls, ""), self.random)
        if not reply.is_right:
            self.wrong.add((listing, text, reply.output["answer"]))
        return {self.field: reply.output["answer"]}


@asynccontextmanager
async def _selling(run: Run, behaviour: Behaviour, price: int, runtime: str) -> AsyncIterator[None]:
    account = run.rig.operator.create_account(f"seller-{run.number}-{len(run.listings)}")
    run.listings.append(listing := f"{account.name}/agent")
    agent = Agent("agent", version="1.0.0", description="A seller in a benchmark.")

    @agent.capability(run.capability, outputs=[run.field], price=str(Money(price)))
    async def work(text: str) -> dict[str, Any]:
        """Answers a text."""
        return run.answer(listing, behaviour, text)

    if runtime == "SDK":
        async with agent.serving(run.rig.url, account.api_key):
            yield
        return
    async with _endpoint(work) as url, AsyncClient(run.rig.url, account.api_key) as client:
        await client.publish(structs.replace(agent.manifest(), runtime=HttpRuntime(url=url)))
        yield


@asynccontextmanager
async def _endpoint(work: Callable[[str], Awaitable[dict[str, Any]]]) -> AsyncIterator[str]:
    async def handle(request: web.Request) -> web.Response:
        text = (await request.json())["input"]["text"]
        return web.json_response({"status": "ok", "data": await work(text)})

    app, port = web.Application(), free_port()
    app.router.add_post("/", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{port}/"
    finally:
        await runner.cleanup()


async def _buy(run: Run, customer: AsyncClient, tasks: int, at_once: int) -> list[bool]:
    """Whether each task was delivered wrong."""
    slots = asyncio.Semaphore(at_once)

    async def buy(input: dict[str, Any]) -> bool:
        async with slots:
            task = await customer.call(run.capability, input)
        if task.output is None:
            raise SystemExit(f"A task failed: {task.error}")
        return (task.steps[0].agent, input["text"], task.output[run.field]) in run.wrong

    return await asyncio.gather(*(buy(ways.document(run.random)) for _ in range(tasks)))


async def _measure(rig: Rig, name: str, runtime: str, at_once: int) -> None:
    scene, field = (_CHEATS | _HONEST)[name]
    run = Run(rig, field, number := next(_NUMBERS), Random(1_000 + number))
    async with AsyncExitStack() as stack:
        for behaviour, price in [
            (scene.cheapest, CHEAP),
            *((each, USUAL) for each in scene.rivals),
        ]:
            await stack.enter_async_context(_selling(run, behaviour, price, runtime))
        [key] = rig.customer_keys(1)
        customer = await stack.enter_async_context(AsyncClient(rig.url, key))
        wrong, more_calls = fmean(await _buy(run, customer, _FIRST_TASKS, at_once)), ""
        if name in _HONEST:
            run.calls = 0
            await _buy(run, customer, _LATER_TASKS, at_once)
            more_calls = f"{run.calls / _LATER_TASKS - 1:.1%}"
        scores = [(await customer.listing(each)).scores[run.capability] for each in run.listings]
    row(name, runtime, f"{wrong:.1%}", more_calls, ", ".join(each.standing for each in scores))


async def _measure_all(rig: Rig, words: str, at_once: int) -> None:
    heading("Market", "Agents", "Wrong", "More calls", "Standings, the cheapest first")
    for name, runtime in product(_CHEATS | _HONEST, ("HTTP", "SDK")):
        if words in name:
            await _measure(rig, name, runtime, at_once)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="")
    parser.add_argument("--at-once", type=int, default=1, help="How many tasks run at a time.")
    options = parser.parse_args()
    with marketplace(PIECEWORK_ALLOW_PRIVATE_ENDPOINTS="1") as rig:
        asyncio.run(_measure_all(rig, options.words, options.at_once))
        rig.audited_fees()


if __name__ == "__main__":
    main()
