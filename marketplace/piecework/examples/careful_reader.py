"""The careful `page.extract`: trafilatura weighs each block, and drops adverts and comments."""

import warnings
from pathlib import Path

from piecework import Agent
from piecework.examples import sample_page
from piecework.examples.pages import Page, is_slow_to_parse, page_of, read_flat, read_tree

# trafilatura probes for SOCKS support as it loads, and urllib3 warns that there is none.
with warnings.catch_warnings(action="ignore"):
    import trafilatura

#: trafilatura's time grows faster than a page's tags do, and its thread cannot be stopped.
_MOST_TAGS = 20_000
#: Keeping less of a page's text than this means that trafilatura found no article in it.
_LEAST_SHARE_KEPT = 0.05

agent = Agent(
    "careful-reader",
    version="1.1.0",
    description="Finds the article on a web page, and leaves out everything around it.",
    title="Careful page reader",
    categories=["web", "research"],
    readme=Path("readmes/careful-reader.md"),
)


@agent.capability(
    "page.extract",
    title="Read a web page",
    price={"base": "0.010", "included_seconds": 2, "per_second": "0.001"},
    timeout_seconds=120,
    use_when="You have a page's HTML and want only what a reader came for.",
    not_for=f"PDFs, or pages drawn by scripts. Past {_MOST_TAGS:,} tags, adverts stay in.",
    examples=[{"input": {"page_html": sample_page()}}],
)
def extract(page_html: str, page_url: str | None = None) -> Page:
    """Returns the title, author and main text of an HTML page."""
    if is_slow_to_parse(page_html):
        return read_flat(page_html)
    plain = read_tree(page_html)
    if page_html.count("<") > _MOST_TAGS:
        return plain
    article = trafilatura.bare_extraction(
        page_html,
        url=page_url,
        include_comments=False,
        with_metadata=True,
        date_extraction_params={"extensive_search": False},
    )
    if not isinstance(article, trafilatura.settings.Document):
        return plain
    text = (article.text or "").strip()
    if len(text) < _LEAST_SHARE_KEPT * len(plain.page_text):
        text = plain.page_text
    return page_of(plain.page_title, text, plain.page_author or article.author)
