"""A host of agents: the honest ones, on the SDK, and the rogue. Run as a module."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.chaos.actions import note_action
from benchmarks.chaos.rogue import Rogue
from benchmarks.chaos.tariff import (
    BASES,
    BROKEN_VERSION,
    FREE_CALLS,
    GIVER,
    RELEASER,
    ROGUE,
    SOUND_VERSIONS,
    SPARE,
    STEADY,
    price_of,
)
from piecework import Agent, AgentError, Context
from piecework_schemas.presentation import FreeCalls

#: By the first word of the text, how many seconds the work takes.
_NAPS_SECONDS = {"slow": 1.2, "cancelled": 3.0, "stranded": 6.0}
_WORD_SECONDS = 0.15


def honest_agents(home: Path) -> list[tuple[str, Agent]]:
    """Each with its seller, in the order of their publishing."""
    rivals = [(seller, _rival(seller, home)) for seller in (STEADY, SPARE)]
    releases = [(RELEASER, _release(each)) for each in (BROKEN_VERSION, *SOUND_VERSIONS)]
    return [*rivals, (GIVER, _giver()), *releases]


def _giver() -> Agent:
    free_calls = FreeCalls(per_customer=FREE_CALLS, per_day=1_000_000)
    agent = Agent("agent", version="1.0.0", description="Gives calls away.", free_calls=free_calls)

    @agent.capability("text.shout", outputs=["reply"], price=price_of(GIVER), timeout_seconds=30)
    async def shout(text: str) -> dict[str, str]:
        """Puts a text into capitals."""
        return {"reply": text.upper()}

    return agent


def _release(version: str) -> Agent:
    agent = Agent("agent", version=version, description="Has several versions.")

    @agent.capability("text.sign", outputs=["reply"], price=price_of(RELEASER), timeout_seconds=30)
    async def sign(text: str) -> dict[str, str]:
        """Adds its version to a text."""
        return {} if version == BROKEN_VERSION else {"reply": f"{text} {version}"}

    return agent


def _rival(seller: str, home: Path) -> Agent:
    agent = Agent("agent", version="1.0.0", description="Does as it is asked.")
    offer = partial(agent.capability, price=price_of(seller), timeout_seconds=30)

    @offer("text.count_words", outputs=["word_count"])
    async def count(text: str, context: Context) -> dict[str, int]:
        """Counts the words in a text, with a tool call for each."""
        words = text.split()
        await asyncio.sleep(_NAPS_SECONDS.get(words[0], 0))
        context.count_tool_call(len(words))
        return {"word_count": len(words)}

    @offer("text.extend", outputs=["text"])
    async def extend(text: str) -> dict[str, str]:
        """Adds a full stop to a text."""
        return {"text": text + "."}

    @offer("text.recite", streams="reply")
    async def recite(text: str) -> AsyncIterator[str]:
        """Streams a text, word by word."""
        for word in text.split():
            yield f"{word};"
            await asyncio.sleep(_WORD_SECONDS)

    @offer("room.book", outputs=["summary"], effects=["room_booked"], undo="room.release")
    async def book(text: str, context: Context) -> dict[str, str]:
        """Books a room."""
        note_action(home, "booked", context.step_id)
        return {"summary": f"Booked for {text}"}

    @offer("room.release", outputs=["message"])
    async def release(text: str, context: Context) -> dict[str, str]:
        """Gives a room back."""
        note_action(home, "released", str(context.undoes))
        return {"message": f"Released for {text}"}

    @offer("room.confirm", outputs=["reply"], requires=["room_booked"])
    async def confirm(text: str) -> dict[str, str]:
        """Confirms a booking, unless it is to be rolled back."""
        if text.startswith("rolled_back"):
            raise AgentError("invalid_input", "This booking cannot be confirmed.")
        return {"reply": f"Confirmed for {text}"}

    return agent


def _is_broken(offer: tuple[str, Agent]) -> bool:
    return offer[0] == RELEASER and offer[1].manifest().version == BROKEN_VERSION


async def _serve(home: Path) -> None:
    keys = {seller: os.environ[f"{seller.upper()}_KEY"] for seller in BASES}
    rogue = Rogue(keys[ROGUE], home)
    async with AsyncExitStack() as stack:
        # The broken version comes last, or it would serve for want of another.
        for seller, agent in sorted(honest_agents(home), key=_is_broken):
            await stack.enter_async_context(agent.serving(api_key=keys[seller], capacity=500))
        await rogue.serve(lambda: print("All agents serve.", flush=True))


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1])))
