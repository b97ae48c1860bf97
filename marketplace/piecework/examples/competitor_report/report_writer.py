"""`competitor.write_report`: an analysis, told in sections with their tables and charts."""

from dataclasses import dataclass
from pathlib import Path

from piecework import Agent, Context
from piecework.examples import samples
from piecework.examples.competitor_report.shared_types import (
    Bar,
    Comparison,
    Profile,
    Section,
    require_few,
)
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.text import clipped, counted, listed

_RIVALS_PER_TABLE = 5
_FEATURE_ROWS = 25
_INSTRUCTIONS = "Write one paragraph of plain text to open a competitor report for a busy reader."

agent = Agent(
    "report-writer",
    version="1.1.0",
    description="Writes competitor reports.",
    title="Report writer",
    categories=["research", "documents"],
    readme=Path("../readmes/report-writer.md"),
)


@dataclass
class Report:
    report_title: str
    report_sections: list[Section]


@dataclass
class _Opening:
    paragraph: str


@agent.capability(
    "competitor.write_report",
    title="Write a competitor report",
    price=with_tokens("0.015"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when="You have an analysis of rivals, and want it in a form to pass on.",
    not_for="Layout. It gives sections, for a typesetter.",
    examples=[{"input": samples.analysis()}],
)
async def write(
    competitor_profiles: list[Profile],
    competitor_comparison: Comparison,
    key_findings: list[str],
    recommendations: list[str],
    context: Context,
    market_segment: str = "",
) -> Report:
    """Writes a report on rivals: findings, prices, features, profiles and recommendations."""
    require_few(len(competitor_profiles), "rivals")
    names = [rival.name for rival in competitor_profiles]
    opening = f"This report covers {counted(len(names), 'rival')}: {listed(names, most=8)}."
    facts = {"market": market_segment, "rivals": names, "findings": key_findings}
    if written := await ask_model(_Opening, _INSTRUCTIONS, facts, context):
        opening = written.paragraph.strip() or opening
    sections = [
        Section("Findings", opening, points=key_findings),
        Section("Recommendations", "", points=recommendations),
        _prices(competitor_comparison),
        *_features(names, competitor_comparison),
        _profiles(competitor_profiles),
    ]
    title = f"Competitor report: {clipped(market_segment) or listed(names, most=4)}"
    return Report(title, [each for each in sections if _has_content(each)])


def _prices(comparison: Comparison) -> Section:
    bars = [Bar(each.rival, each.offer.price, str(each.offer)) for each in comparison.entry_prices]
    text = "Each rival's cheapest paid offer. A yearly price is shown as a twelfth of it."
    return Section("Entry prices", text if bars else "", bars=bars)


def _features(names: list[str], comparison: Comparison) -> list[Section]:
    """The feature table, truncated to the rows and columns that fit on a page."""
    shown = comparison.features[:_FEATURE_ROWS]
    text = "A dash means that the pages do not list it in such words. The rival may still have it."
    if len(comparison.features) > len(shown):
        text += f" These are the {len(shown)} most widespread of {len(comparison.features)}."
    sections = []
    for start in range(0, len(names) if shown else 0, _RIVALS_PER_TABLE):
        some = names[start : start + _RIVALS_PER_TABLE]
        rows = [[each.name, *("Yes" if n in each.rivals else "—" for n in some)] for each in shown]
        heading, lead = ("Features, continued", "") if start else ("Features", text)
        sections.append(Section(heading, lead, table=[["Feature", *some], *rows]))
    return sections


def _profiles(rivals: list[Profile]) -> Section:
    rows = [[f"{r.name}\n{r.url}".strip(), r.summary or "—", _offers(r)] for r in rivals]
    text = "All of this is what the rivals say of themselves. None of it has been checked."
    return Section("The rivals", text, table=[["Rival", "Pitch", "Offers"], *rows])


def _offers(rival: Profile) -> str:
    lines = (f"{offer.name}: {offer}" if offer.name else str(offer) for offer in rival.offers)
    return "\n".join(lines) or "—"


def _has_content(section: Section) -> bool:
    return bool(section.text or section.points or section.table)
