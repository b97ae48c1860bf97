"""Work that format 1 left unfinished is finished, and what it charged still stands.

`upgrades/unfinished_work/` has a backup that release fbd6c55 took while `metered_agent` was at
work, and what its customer had been told. That release billed a meter by the started block, so
each finished step of 3,800 tokens cost 3.01.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

import pytest

from piecework import Agent, Context
from tests.harness import Party
from tests.harness.clocks import SetClock
from tests.harness.servers import Deployment
from tests.release.test_formats import as_far_as, command

STORED = Path(__file__).parent / "upgrades" / "unfinished_work"
PRICE = {"base": "0.01", "meters": {"tokens": {"price": "3", "per": 10**6, "cap": 1_500_000}}}


def metered_agent(is_free):
    """The seller's program, the same before and after the upgrade. It states no time-out."""
    agent = Agent("metered", version="1.0.0", description="Spends tokens.")

    @agent.capability("text.count_words", outputs=["word_count"], price=PRICE)
    async def count(text: str, context: Context):
        """Counts words at once."""
        context.count_units("tokens", 3_800)
        return {"word_count": len(text.split())}

    @agent.capability("text.answer", outputs=["reply"], price=PRICE)
    async def answer(text: str, message: str, context: Context):
        """Answers a question about a text, in the end."""
        await is_free.wait()
        context.count_units("tokens", 3_800)
        return {"reply": f"{message} {text}"}

    @agent.capability("text.ask", outputs=["reply"], price=PRICE)
    async def ask(text: str, context: Context):
        """Spends tokens before and after it asks."""
        context.count_units("tokens", 1_000)
        return {"reply": context.ask("Which?").message}

    return agent


@pytest.fixture
async def upgraded(services, new_database, tmp_path):
    told = json.loads((STORED / "told.json").read_text())
    async with new_database("template0") as url, AsyncExitStack() as stack:
        await command(f"restore {STORED}/backup.zip --home {tmp_path}/home", url)
        market = await Deployment(services, url, None, tmp_path / "home", stack).start(
            SetClock(datetime.fromisoformat(told["now"])), capacity_wait_seconds=120
        )
        yield market, told


async def test_old_charges_stand_and_unfinished_work_is_billed_pro_rata(upgraded):
    market, told = upgraded
    alice, tasks = Party(market, "alice", told["keys"]["alice"]), told["tasks"]
    for path, then in told["answers"].items():
        assert as_far_as(await alice.read(path), then) == then, path

    (is_free := asyncio.Event()).set()
    async with metered_agent(is_free).serving(market.url, told["keys"]["acme"]):
        await alice.send(f"/v1/tasks/{tasks['asking']}/reply", {"message": "This"})
        ended = {name: await alice.wait_for({"id": id}) for name, id in tasks.items()}
        ended["quoted"] = await alice.task(quote=told["quote"])

    assert {name: (task["status"], task["charge"]["total"]) for name, task in ended.items()} == {
        "finished": ("completed", "3.010000"),
        "half_done": ("completed", "3.031400"),
        "fanned_out": ("completed", "0.064200"),
        "asking": ("completed", "0.016000"),
        "quoted": ("completed", "0.021400"),
    }
    assert ended["half_done"]["output"] == {"word_count": 3, "reply": "Why? one two three"}
    assert ended["fanned_out"]["output"]["reply"] == [f"{m} one two three" for m in "ABC"]

    refund = {"reason": "The rest of it"}
    path = f"/v1/tasks/{tasks['finished']}/refunds"
    rest = await market.operator.send(path, refund, headers={"Idempotency-Key": "rest"})
    audit = await market.audit()
    assert (rest["amount"], audit["problems"], audit["held"]) == ("2.010000", [], "0.000000")
    assert (await alice.balance())["available"] == "96.867000"
