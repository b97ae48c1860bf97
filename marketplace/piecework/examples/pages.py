"""What both page readers give, and the plain way of reading a page that both can rely on."""

from collections.abc import Iterator
from dataclasses import dataclass

from selectolax.lexbor import LexborHTMLParser, LexborNode

from piecework import AgentError
from piecework.examples.markup import BLOCKS, CELLS, flat_text, flat_title

_UNSEEN = frozenset({"script", "style", "template", "title", "iframe", "noframes", "noembed"})
_FURNITURE = _UNSEEN | {"nav", "aside", "footer", "noscript", "button", "select", "dialog", "svg"}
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
    """Neither title nor text may be blank, so each stands in for the other."""
    title, text = _one_line(title), text.strip()
    if not (title or text):
        raise AgentError("invalid_input", "The page has no title and no text.", nothing_done=True)
    return Page(
        page_title=title or _one_line(text.partition("\n")[0])[:_MADE_UP_TITLE_CHARS],
        page_text=text[:_LONG_CHARS] or title,
        page_author=_one_line(author or "") or None,
    )


def read_flat(html: str) -> Page:
    """Read a page without building its tree."""
    return page_of(flat_title(html), _tidy(flat_text(html)))


def read_tree(html: str) -> Page:
    tree = LexborHTMLParser(html)
    text = next(filter(None, _texts_from_best_to_worst(tree)), "")
    return page_of(_title(tree), text, _attribute(tree, 'meta[name="author" i]', "content"))


def _title(tree: LexborHTMLParser) -> str:
    for selector in ("head > title", "title:not(svg title)", "h1"):
        if (node := tree.css_first(selector)) and (title := node.text().strip()):
            return title
    return _attribute(tree, 'meta[property="og:title"]', "content")


def _texts_from_best_to_worst(tree: LexborHTMLParser) -> Iterator[str]:
    for selector in ('main, [role="main"]', "article"):
        if len(found := tree.css(selector)) == 1:
            yield _text(found[0], _FURNITURE)
    if tree.body:
        yield _text(tree.body, _FURNITURE)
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
            gap = "\n" if tag in BLOCKS else " " * (tag in CELLS)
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
