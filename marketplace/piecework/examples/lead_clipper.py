"""The cheap `page.summarize`: a news story's first paragraph usually sums it up."""

from collections import Counter
from pathlib import Path

from piecework import Agent
from piecework.examples import samples
from piecework.examples.text import Digest, content_words, is_prose, keywords_of

_MOST_CHARS = 200

agent = Agent(
    "lead-clipper",
    version="1.1.0",
    description="Sums up a story by how it opens.",
    title="Lead clipper",
    categories=["text"],
    readme=Path("readmes/lead-clipper.md"),
)


@agent.capability(
    "page.summarize",
    title="Summarize a page",
    price="0.001",
    checks={"summary": {"max_length": _MOST_CHARS}},
    use_when=f"You want a teaser of up to {_MOST_CHARS} characters, as cheaply as can be.",
    not_for="Stories that open with a longer paragraph. It cannot shorten one, and earns nothing.",
    examples=[{"input": {"page_text": samples.STORY}}],
)
def summarize(page_text: str) -> Digest:
    """Gives a page's first paragraph as its summary, and its keywords."""
    lead = next(filter(is_prose, page_text.splitlines()), page_text)
    return Digest(lead.strip(), keywords_of(Counter(content_words(page_text))))
