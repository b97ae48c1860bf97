"""`competitor.read`: a profile of each rival, from its own pages."""

import asyncio
from dataclasses import dataclass
from itertools import zip_longest

from piecework import Agent, AgentError, Context
from piecework.examples.competitor_report import rival_pages
from piecework.examples.competitor_report.rivals import MOST_RIVALS, Profile, require_few
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.phrases import clipped

_SHOWN_CHARS = 6_000
_INSTRUCTIONS = "Sum up what this company sells in one sentence, and name each feature it claims."

agent = Agent("rival-reader", version="1.0.0", description="Reads rivals' product pages.")


@dataclass
class _Reading:
    summary: str
    features: list[str]


@agent.capability(
    "competitor.read",
    outputs=["competitor_profiles"],
    price=with_tokens("0.010"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when=f"You have the HTML of up to {MOST_RIVALS} product or pricing pages.",
    not_for="Fetching pages, or pages drawn by scripts.",
)
async def read(
    pages_html: list[str], context: Context, page_urls: list[str] | None = None
) -> dict[str, list[Profile]]:
    """Gives each rival's name, pitch, prices and features, from its pages."""
    require_few(len(pages_html), "pages")
    if page_urls and len(page_urls) != len(pages_html):
        raise AgentError("invalid_input", "Give one address for each page, or none.")
    profiles: dict[str, Profile] = {}
    for number, (html, url) in enumerate(zip_longest(pages_html, page_urls or ()), 1):
        page = await _profile(html, number, context)
        _add(page, profiles.setdefault(page.name.casefold(), Profile(page.name, url or "")))
    return {"competitor_profiles": list(profiles.values())}


async def _profile(html: str, number: int, context: Context) -> Profile:
    try:
        profile, text = await asyncio.to_thread(rival_pages.read_rival, html)
    except AgentError:
        raise AgentError("invalid_input", f"Page {number} has no title and no text.") from None
    profile.name = profile.name or f"Page {number}"
    if reading := await ask_model(_Reading, _INSTRUCTIONS, text[:_SHOWN_CHARS], context):
        profile.summary = clipped(reading.summary, rival_pages.SUMMARY_CHARS) or profile.summary
        features = (clipped(each, rival_pages.FEATURE_CHARS) for each in reading.features)
        profile.features = list(filter(None, features)) or profile.features
    return profile


def _add(page: Profile, rival: Profile) -> None:
    """Pages with one name are one rival's."""
    rival.summary = rival.summary or page.summary
    rival.offers = [*dict.fromkeys(rival.offers + page.offers)][: rival_pages.MOST_OFFERS]
    rival.features = [*dict.fromkeys(rival.features + page.features)][: rival_pages.MOST_FEATURES]
