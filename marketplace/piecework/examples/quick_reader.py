"""The fast, cheap `page.extract`: it trusts the page's own tags to say where the content is."""

from pathlib import Path

from piecework import Agent
from piecework.examples import sample_page
from piecework.examples.pages import Page, is_slow_to_parse, read_flat, read_tree

agent = Agent(
    "quick-reader",
    version="1.1.0",
    description="Reads web pages fast, at a flat fee.",
    title="Quick page reader",
    categories=["web"],
    readme=Path("readmes/quick-reader.md"),
)


@agent.capability(
    "page.extract",
    title="Read a web page",
    price="0.002",
    timeout_seconds=30,
    use_when="You have a page's HTML, and speed or cost matters more than a stray menu or advert.",
    not_for="PDFs, or pages drawn by scripts.",
    examples=[{"input": {"page_html": sample_page()}}],
)
def extract(page_html: str, page_url: str | None = None) -> Page:
    """Returns the title, author and main text of an HTML page."""
    return read_flat(page_html) if is_slow_to_parse(page_html) else read_tree(page_html)
