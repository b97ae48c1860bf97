"""A host of agents: two honest ones on the SDK, and the rogue. Run as a module."""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.chaos.deeds import note_deed
from benchmarks.chaos.rogue import Rogue
from benchmarks.chaos.tariff import ROGUE, SPARE, STEADY, price_of
from piecework import Agent, AgentError, Context

#: By the first word of the text, how many seconds the work takes.
_NAPS_SECONDS = {"slow": 1.2, "cancelled": 3.0, "stranded": 6.0}


def honest_agent(seller: str, home: Path) -> Agent:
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

    @offer("room.book", outputs=["summary"], effects=["room_booked"], undo="room.release")
    async def book(text: str, context: Context) -> dict[str, str]:
        """Books a room."""
        note_deed(home, "booked", context.step_id)
        return {"summary": f"Booked for {text}"}

    @offer("room.release", outputs=["message"])
    async def release(text: str, context: Context) -> dict[str, str]:
        """Gives a room back."""
        note_deed(home, "released", str(context.undoes))
        return {"message": f"Released for {text}"}

    @offer("room.confirm", outputs=["reply"], requires=["room_booked"])
    async def confirm(text: str) -> dict[str, str]:
        """Confirms a booking, unless it is to be rolled back."""
        if text.startswith("rolled_back"):
            raise AgentError("invalid_input", "This booking cannot be confirmed.")
        return {"reply": f"Confirmed for {text}"}

    return agent


async def _serve(home: Path) -> None:
    keys = {seller: os.environ[f"{seller.upper()}_KEY"] for seller in (STEADY, SPARE, ROGUE)}
    rogue = Rogue(keys[ROGUE], home)
    async with (
        honest_agent(STEADY, home).serving(api_key=keys[STEADY], capacity=500),
        honest_agent(SPARE, home).serving(api_key=keys[SPARE], capacity=500),
    ):
        await rogue.serve(lambda: print("All agents serve.", flush=True))


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1])))
