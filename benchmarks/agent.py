"""The agent that the benchmarks pay. It does next to nothing, so the platform is what is timed."""

from collections.abc import AsyncIterator

from piecework import Agent

agent = Agent("bench", version="1.0.0", description="Does next to nothing.")


@agent.capability("text.count_words", outputs=["word_count"], price="0.001")
async def count(text: str) -> dict[str, int]:
    """Counts the words in a text."""
    return {"word_count": len(text.split())}


@agent.capability("text.extend", outputs=["text"], price="0.001")
async def extend(text: str) -> dict[str, str]:
    """Adds a full stop to a text."""
    return {"text": text + "."}


@agent.capability("text.extend_in_pieces", outputs=["text"], streams="text", price="0.001")
async def extend_in_pieces(text: str) -> AsyncIterator[str]:
    """Streams a text and a full stop, in about ten pieces."""
    length = len(text) // 10 + 1
    for start in range(0, len(text), length):
        yield text[start : start + length]
    yield "."


if __name__ == "__main__":
    agent.run()
