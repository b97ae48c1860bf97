"""The thorough `page.summarize`: it picks the sentences with the most frequent words."""

from collections import Counter
from heapq import nlargest
from math import sqrt
from pathlib import Path

from piecework import Agent, AgentError
from piecework.examples import samples
from piecework.examples.text import Digest, content_words, keywords_of, sentences_of

_SENTENCES = 3
_SENTENCE_CHARS = 400

agent = Agent(
    "sentence-picker",
    version="1.1.0",
    description="Sums up a page in its own words.",
    title="Sentence picker",
    categories=["text", "research"],
    readme=Path("readmes/sentence-picker.md"),
)


@agent.capability(
    "page.summarize",
    title="Summarize a page",
    price="0.005",
    timeout_seconds=30,
    use_when="You want a page's main points, with nothing added.",
    not_for="A summary in new words. Outside English, common words may pass for keywords.",
    examples=[{"input": {"page_text": samples.STORY}}],
)
def summarize(page_text: str) -> Digest:
    """Gives a page's three most telling sentences, and its keywords."""
    if not (sentences := sentences_of(page_text)):
        raise AgentError("invalid_input", "The text is blank.", nothing_done=True)
    counts = Counter(content_words(page_text))
    best = set(nlargest(_SENTENCES, sentences, key=lambda sentence: _weight(sentence, counts)))
    summary = " ".join(_clipped(sentence) for sentence in sentences if sentence in best)
    return Digest(summary, keywords_of(counts))


def _weight(sentence: str, counts: Counter[str]) -> float:
    """A sum alone would favour long sentences, and a mean short ones."""
    words = set(content_words(sentence))
    return sum(counts[word] for word in words) / sqrt(len(words) or 1)


def _clipped(sentence: str) -> str:
    return sentence if len(sentence) <= _SENTENCE_CHARS else f"{sentence[: _SENTENCE_CHARS - 1]}…"
