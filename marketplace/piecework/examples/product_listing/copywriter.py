"""`product.write_copy`: a listing's text and tagline, which claim nothing beyond the facts."""

import re
from dataclasses import dataclass
from pathlib import Path

from piecework import Agent, AgentError, Context
from piecework.examples import samples
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.product_listing.facts import facts_in, sentences_in
from piecework.examples.text import clipped, sentence, stems

_TAGLINE_CHARS = 90
_OPENING_SENTENCES = 3
_SELLING_POINTS = 6
_CAVEAT = re.compile(r"\b(?:not|cannot|never|only|sold separately|requires?)\b", re.IGNORECASE)
_INSTRUCTIONS = (
    "Write a shop's listing for this product in plain text and in the language of its facts, and a "
    f"tagline of up to {_TAGLINE_CHARS} characters. Claim nothing more, and hide no drawback."
)

agent = Agent(
    "copywriter",
    version="1.1.0",
    description="Writes product listings from the facts.",
    title="Copywriter",
    categories=["commerce", "text"],
    readme=Path("../readmes/copywriter.md"),
)


@dataclass
class Copy:
    product_copy: str
    product_tagline: str


@agent.capability(
    "product.write_copy",
    title="Write a product's listing",
    price=with_tokens("0.010"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when="You have a product's facts, and need the text for its listing.",
    not_for="Claims that the facts do not bear out.",
    examples=[{"input": samples.LANTERN}],
)
async def write(
    product_title: str,
    product_features: list[str],
    context: Context,
    product_description: str = "",
    target_audience: str = "",
) -> Copy:
    """Writes a product's listing and tagline, with the strongest facts first."""
    title, audience = clipped(product_title), clipped(target_audience)
    features, sentences = facts_in(product_features), sentences_in(product_description, title)
    if not (features or sentences):
        raise AgentError(
            "invalid_input", "There is nothing to say. Give features or a description."
        )
    facts = {"title": title, "facts": sentences + features, "audience": audience}
    written = await ask_model(Copy, _INSTRUCTIONS, facts, context)
    if written and written.product_copy.strip() and clipped(written.product_tagline):
        return Copy(written.product_copy, clipped(written.product_tagline, _TAGLINE_CHARS))
    return _by_rule(title, features, sentences, audience)


def _by_rule(title: str, features: list[str], sentences: list[str], audience: str) -> Copy:
    caveats = [fact for fact in sentences + features if _CAVEAT.search(fact)]
    opening = [each for each in sentences if each not in caveats][:_OPENING_SENTENCES]
    points = [each for each in features if each not in caveats]
    points.sort(key=lambda point: _appeal(point, stems(audience)), reverse=True)
    blocks = [
        title,
        " ".join(map(sentence, opening)),
        _list("Highlights", points[:_SELLING_POINTS]),
        _list("Good to know", points[_SELLING_POINTS:] + caveats),
    ]
    short = (each for each in opening[:1] + points if len(each) <= _TAGLINE_CHARS)
    return Copy("\n\n".join(filter(None, blocks)), next(short, clipped(title, _TAGLINE_CHARS)))


def _appeal(point: str, audience: frozenset[str]) -> tuple[int, bool]:
    """Ranks a point by its relevance to the audience, and then by whether it has a number."""
    return len(stems(point) & audience), any(map(str.isdigit, point))


def _list(heading: str, items: list[str]) -> str:
    return "\n• ".join([heading, *items]) if items else ""
