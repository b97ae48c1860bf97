"""`report.brief`: one page of Markdown, from what other agents have found."""

import re
from pathlib import Path
from textwrap import fill

from piecework import Agent

_LINE_CHARS = 80
_PART_CHARS = 200
_SUMMARY_CHARS = 2_400
_KEYWORDS = 12
_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&=+]|(?<!\S)-|(?<=\d)[.)](?= |$)")

agent = Agent(
    "brief-maker",
    version="1.1.0",
    description="Lays out one-page briefs.",
    title="Brief maker",
    categories=["documents", "text"],
    readme=Path("readmes/brief-maker.md"),
)


@agent.capability(
    "report.brief",
    title="Write a brief",
    outputs=["report_markdown"],
    price="0.003",
    use_when="You want a page's gist in a form to pass on.",
    not_for=f"Long reports. A summary is cut at {_SUMMARY_CHARS:,} characters.",
    examples=[
        {
            "input": {
                "page_title": "Tide mill grinds again",
                "summary": "Volunteers have rebuilt the mill, which turns on each tide.",
                "keywords": ["tide", "mill", "flour"],
            }
        }
    ],
)
def lay_out(
    page_title: str, summary: str, keywords: list[str], page_author: str | None = None
) -> dict[str, str]:
    """Lays out a title, a summary and keywords as a one-page brief."""
    blocks = [f"# {_plain(page_title)}"]
    if page_author and page_author.strip():
        blocks.append(f"*By {_plain(page_author)}*")
    blocks.append(_wrapped(_plain(summary, _SUMMARY_CHARS)))
    if keywords:
        blocks.append(_wrapped("**Keywords:** " + ", ".join(map(_plain, keywords[:_KEYWORDS]))))
    return {"report_markdown": "\n\n".join(blocks)}


def _plain(text: str, most_chars: int = _PART_CHARS) -> str:
    """Untrusted text on one line, with its Markdown syntax escaped."""
    line = " ".join(text.split())
    return _MARKUP.sub(r"\\\g<0>", line if len(line) <= most_chars else f"{line[:most_chars]}…")


def _wrapped(text: str) -> str:
    return fill(text, _LINE_CHARS, break_long_words=False, break_on_hyphens=False)
