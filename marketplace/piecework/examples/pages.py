"""Extracts the title, author and text of an HTML page, for both page readers.

A page that would be too slow to parse into a tree is read as a flat sequence of tags, in linear
time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import unescape

from selectolax.lexbor import LexborHTMLParser, LexborNode

from piecework import AgentError

_BLOCKS = frozenset(
    {
        *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div"),
        *("dl", "dt", "figcaption", "figure", "footer", "form", "header", "hr", "li", "main"),
        *("nav", "ol", "option", "p", "pre", "section", "summary", "table", "tr", "ul"),
        *("h1", "h2", "h3", "h4", "h5", "h6"),
    }
)
_CELLS = frozenset({"td", "th"})
#: Elements that have no content, or that the next of their kind closes.
_NEVER_NESTED = frozenset(
    {
        *("area", "base", "br", "col", "embed", "frame", "hr", "img", "input", "link", "meta"),
        *("param", "source", "track", "wbr", "option", "p", "td", "th", "tr"),
    }
)
_ITEMS = frozenset({"li", "dd", "dt"})
#: `unescape` raises on a number of thousands of digits.
_OVERLONG_REFERENCE = re.compile(r"&#[0-9]{20,};?")
#: Every branch matches once it has begun, at the page's end if need be, so none backtracks.
_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)"
    r"|<(?P<raw>script|style|title)(?=[\s>/])[^>]*+>?(?P<content>.*?)(?:</(?P=raw)[^>]*+>?|\Z)"
    r"|<(?P<end>/?)(?P<name>[a-z][^\s/>]*+)(?P<attributes>[^>]*+)>?"
    r"|<[!?][^>]*+>?",
    re.IGNORECASE | re.DOTALL,
)
_MOST_DEPTH = 250
_MOST_OPTIONS = 5_000
_MOST_ATTRIBUTES = 1_000
_UNSEEN = frozenset({"script", "style", "template", "title", "iframe", "noframes", "noembed"})
_BOILERPLATE = _UNSEEN | {"nav", "aside", "footer", "noscript", "button", "select", "dialog", "svg"}
_MADE_UP_TITLE_CHARS = 120
#: The dictionary's limits on `page_title` and `page_author`, and on `page_text`.
_SHORT_CHARS = 100_000
_LONG_CHARS = 4_000_000


@dataclass(frozen=True)
class Page:
    page_title: str
    page_text: str
    page_author: str | None = None


def page_of(title: str, text: str, author: str | None = None) -> Page:
    """Neither the title nor the text may be blank, so each is the fallback for the other."""
    title, text = _one_line(title), text.strip()
    if not (title or text):
        raise AgentError("invalid_input", "The page has no title and no text.", nothing_done=True)
    return Page(
        page_title=title or _one_line(text.partition("\n")[0])[:_MADE_UP_TITLE_CHARS],
        page_text=text[:_LONG_CHARS] or title,
        page_author=_one_line(author or "") or None,
    )


def read_tree(html: str) -> Page:
    tree = LexborHTMLParser(html)
    text = next(filter(None, _texts_from_best_to_worst(tree)), "")
    return page_of(_title(tree), text, _attribute(tree, 'meta[name="author" i]', "content"))


def read_flat(html: str) -> Page:
    """Read a page without building its tree."""
    return page_of(_flat_title(html), _tidy(flat_text(html)))


def is_slow_to_parse(html: str) -> bool:
    """Whether a tree is too slow to build: parsers take quadratic time over these shapes."""
    opened: list[str] = []
    options = 0
    for name, is_end, attributes in _tags(html):
        if is_end:
            _close(name, opened)
        elif _nests(name, attributes, opened):
            opened.append(name)
        options += name == "option" and not is_end
        if len(opened) > _MOST_DEPTH or options > _MOST_OPTIONS or _is_crowded(attributes):
            return True
    return False


def _flat_title(html: str) -> str:
    titles = (token for token in _TOKEN.finditer(html) if (token["raw"] or "").lower() == "title")
    return next((_unescaped(token["content"]) for token in titles), "")


def flat_text(html: str) -> str:
    return _unescaped(_TOKEN.sub(_gap, " ".join(html.split())))


def _tags(html: str) -> Iterator[tuple[str, bool, str]]:
    for token in _TOKEN.finditer(html):
        if name := token["name"]:
            yield name.lower(), bool(token["end"]), token["attributes"]


def _nests(name: str, attributes: str, opened: list[str]) -> bool:
    if name in _ITEMS:
        return not opened or opened[-1] not in (("li",) if name == "li" else ("dd", "dt"))
    closes_itself = attributes.endswith("/") and (name == "a" or "svg" in opened)
    return not (name in _NEVER_NESTED or closes_itself)


def _close(name: str, opened: list[str]) -> None:
    if name in ("ul", "ol", "dl") and opened and opened[-1] in _ITEMS:
        opened.pop()
    if opened and opened[-1] == name:
        opened.pop()
    elif name in opened:
        del opened[-1 - opened[::-1].index(name)]


def _unescaped(text: str) -> str:
    return unescape(_OVERLONG_REFERENCE.sub("", text))


def _is_crowded(attributes: str) -> bool:
    return len(attributes) > 20 * _MOST_ATTRIBUTES and len(attributes.split()) > _MOST_ATTRIBUTES


def _gap(token: re.Match[str]) -> str:
    name = (token["name"] or "").lower()
    return "\n" if name in _BLOCKS else " " * (name in _CELLS)


def _title(tree: LexborHTMLParser) -> str:
    for selector in ("head > title", "title:not(svg title)", "h1"):
        if (node := tree.css_first(selector)) and (title := node.text().strip()):
            return title
    return _attribute(tree, 'meta[property="og:title"]', "content")


def _texts_from_best_to_worst(tree: LexborHTMLParser) -> Iterator[str]:
    for selector in ('main, [role="main"]', "article"):
        if len(found := tree.css(selector)) == 1:
            yield _text(found[0], _BOILERPLATE)
    if tree.body:
        yield _text(tree.body, _BOILERPLATE)
        yield _text(tree.body, _UNSEEN)
    yield _tidy("\n".join(flat_text(node.text()) for node in tree.css("noframes")))
    yield _attribute(tree, 'meta[name="description" i]', "content")
    labelled = tree.css("img[alt], frame[title], iframe[title]")
    yield _tidy(
        "\n".join(n.attributes.get("alt") or n.attributes.get("title") or "" for n in labelled)
    )


def _text(root: LexborNode, skipped: frozenset[str]) -> str:
    """A line for each block. The source's own line breaks count only within <pre>."""
    parts: list[str] = []
    pending: list[tuple[LexborNode | str, bool]] = [(root, False)]
    while pending:
        node, preformatted = pending.pop()
        if isinstance(node, str):
            parts.append(node)
        elif (tag := node.tag) == "-text":
            text = node.text_content or ""
            parts.append(text if preformatted else text.replace("\n", " "))
        elif tag not in skipped:
            gap = "\n" if tag in _BLOCKS else " " * (tag in _CELLS)
            inner: list[LexborNode | str] = [gap, *node.iter(include_text=True), gap]
            pending.extend((each, preformatted or tag == "pre") for each in reversed(inner))
    return _tidy("".join(parts))


def _attribute(tree: LexborHTMLParser, selector: str, name: str) -> str:
    node = tree.css_first(selector)
    return (node.attributes.get(name) or "").strip() if node else ""


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return "\n".join(filter(None, lines))


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_SHORT_CHARS]
