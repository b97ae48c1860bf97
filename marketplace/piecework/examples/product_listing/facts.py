"""All that may be said of a product: its features, and the sentences of its description."""

from piecework.examples.text import clipped, sentence, sentences_of

_MOST_FACTS = 200
_FACT_CHARS = 500
_LINE_CHARS = 10_000


def facts_in(texts: list[str], most_chars: int = _FACT_CHARS) -> list[str]:
    """The distinct texts, each on one line."""
    lines = (clipped(text, most_chars) for text in texts[:_MOST_FACTS])
    return list(dict.fromkeys(filter(None, lines)))


def sentences_in(description: str, title: str) -> list[str]:
    """Line by line, so that one such as "Weight: 2 kg" is kept beside whole sentences."""
    lines = facts_in(description.splitlines(), _LINE_CHARS)
    return facts_in(
        [each for line in lines if line != title for each in sentences_of(sentence(line))]
    )
