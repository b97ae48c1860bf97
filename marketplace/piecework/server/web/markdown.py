"""Renders Markdown as HTML: users' texts, made safe to put in a page, and the manual."""

import asyncio
import re
from collections import Counter
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from piecework.server.web.request import WebRequest

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
#: The operator's own documents may also link to this site's pages.
_OWN_LINK = re.compile(f"{_SAFE_LINK.pattern}|/", re.IGNORECASE)
_LINK_RELATION = "nofollow noopener noreferrer ugc"
#: References and tables can multiply a text's size. Past this, it is shown as it was written.
_HTML_CHARS = 400_000
_HEADING = re.compile(r'(<h[2-6] id="([^"]+)">)((?:(?!<a ).)*)(</h[2-6]>)')


async def render(
    request: WebRequest, text: str, *, top_level: int, with_local_links: bool = False
) -> Markup:
    """The highest heading becomes `top_level`.

    Crafted text takes a second, so it runs in a thread. Readers queue fairly for those, because
    files and name look-ups need the same pool.
    """
    safe_link = _OWN_LINK if with_local_links else _SAFE_LINK
    with await request.market.markdown_threads.wait(request.sender):
        return await asyncio.to_thread(_render, text, top_level, safe_link)


@lru_cache(maxsize=128)
def _render(text: str, top_level: int, safe_link: re.Pattern[str]) -> Markup:
    blocks = _parser().parse(text)
    _lower_headings(blocks, top_level)
    for block in blocks:
        if block.children:
            block.children = _defused(block.children, safe_link)
    html = _html(blocks)
    if len(html) > _HTML_CHARS:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(html)  # noqa: S704


class Document(NamedTuple):
    html: Markup
    #: The title of each second-level heading, by its anchor.
    sections: dict[str, str]


def render_trusted(text: str) -> Document:
    """Keeps all links and images, and gives each heading the anchor that GitHub would."""
    blocks, sections = _parser().parse(text), {}
    repeats = Counter[str]()
    for opening, inline in pairwise(blocks):
        if opening.type == "heading_open":
            title = "".join(each.content for each in inline.children or ())
            slug = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            anchor = f"{slug}-{repeats[slug]}" if repeats[slug] else slug
            repeats[slug] += 1
            opening.attrSet("id", anchor)
            if opening.tag == "h2":
                sections[anchor] = title
    html = _HEADING.sub(r'\1<a href="#\2">\3</a>\4', _html(blocks))
    # What may scroll sideways must be within reach of the keyboard.
    html = re.sub("<(pre|table)>", r'<\1 tabindex="0">', html)
    return Document(Markup(html), sections)  # noqa: S704


def _html(blocks: "list[Token]") -> str:
    for block in blocks:
        # The page's policy forbids the `style` attribute, which aligns a table's cells.
        if style := block.attrs.pop("style", None):
            block.attrSet("class", str(style).replace("text-align:", "align-"))
    parser = _parser()
    return str(parser.renderer.render(blocks, parser.options, {}))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def _lower_headings(blocks: "list[Token]", top_level: int) -> None:
    headings = [each for each in blocks if each.type in ("heading_open", "heading_close")]
    highest = min((int(each.tag[1]) for each in headings), default=1)
    for each in headings:
        each.tag = f"h{min(6, int(each.tag[1]) - highest + top_level)}"


def _defused(tokens: "list[Token]", safe_link: re.Pattern[str]) -> "list[Token]":
    """An image is replaced by its description, and only a link to the web or to mail stays one."""
    for token in tokens:
        if token.type == "image":
            token.type, token.attrs, token.children = "text", {}, None
        elif token.type == "link_open" and safe_link.match(str(token.attrs.get("href"))):
            token.attrSet("rel", _LINK_RELATION)
        elif token.type == "link_open":
            token.attrs = {}
    return tokens
