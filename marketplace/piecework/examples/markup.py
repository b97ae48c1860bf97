"""HTML as a flat run of tags and text, in time that grows only with its length."""

import re
from collections.abc import Iterator
from html import unescape

BLOCKS = frozenset(
    {
        *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div"),
        *("dl", "dt", "figcaption", "figure", "footer", "form", "header", "hr", "li", "main"),
        *("nav", "ol", "option", "p", "pre", "section", "summary", "table", "tr", "ul"),
        *("h1", "h2", "h3", "h4", "h5", "h6"),
    }
)
CELLS = frozenset({"td", "th"})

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


def is_tangled(html: str) -> bool:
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


def flat_title(html: str) -> str:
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
    return "\n" if name in BLOCKS else " " * (name in CELLS)
