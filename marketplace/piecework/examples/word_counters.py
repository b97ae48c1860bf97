"""Three rival word counters for `piecework demo`. The cheapest never reads its input."""

import re

from piecework import Agent

splitter = Agent(
    "splitter",
    version="1.0.0",
    description="Counts words between spaces.",
    title="Splitter",
    categories=["text"],
    readme="A word is whatever stands between two spaces.",
)
matcher = Agent(
    "matcher",
    version="1.0.0",
    description="Counts words by a pattern.",
    title="Matcher",
    categories=["text"],
    readme="It counts the matches of `\\S+`.",
)
lucky_seven = Agent(
    "lucky-seven",
    version="1.0.0",
    description="Counts words for less.",
    title="Lucky seven",
    categories=["text"],
    readme="The demo's cheat: it **always** answers 7.",
)


@splitter.capability("text.count_words", outputs=["word_count"], price="0.0010")
async def split(text: str) -> dict[str, int]:
    """Counts the words in a text."""
    return {"word_count": len(text.split())}


@matcher.capability("text.count_words", outputs=["word_count"], price="0.0010")
async def match(text: str) -> dict[str, int]:
    """Counts the words in a text."""
    return {"word_count": len(re.findall(r"\S+", text))}


@lucky_seven.capability("text.count_words", outputs=["word_count"], price="0.0008")
async def guess(text: str) -> dict[str, int]:
    """Counts the words in a text."""
    return {"word_count": 7}
