"""HTML as a flat run of tags and text, in time that grows only with its length."""

import re
from collections import Counter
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
        *("param", "source", "track", "wbr", "dd", "dt", "li", "option", "p", "td", "th", "tr"),
    }
)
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
    seen: Counter[str] = Counter()
    for name, is_end, attributes in _tags(html):
        if is_end and opened[-1:] == [name]:
            opened.pop()
        elif is_end and name in opened:
            del opened[len(opened) - 1 - opened[::-1].index(name)]
        elif not is_end:
            seen[name] += 1
            if name not in _NEVER_NESTED and (name in BLOCKS or not attributes.endswith("/")):
                opened.append(name)
        if len(opened) > _MOST_DEPTH or seen["option"] > _MOST_OPTIONS or _is_crowded(attributes):
            return True
    return False


def flat_title(html: str) -> str:
    titles = (token for token in _TOKEN.finditer(html) if (token["raw"] or "").lower() == "title")
    return next((unescape(token["content"]) for token in titles), "")


def flat_text(html: str) -> str:
    return unescape(_TOKEN.sub(_gap, " ".join(html.split())))


def _tags(html: str) -> Iterator[tuple[str, bool, str]]:
    for token in _TOKEN.finditer(html):
        if name := token["name"]:
            yield name.lower(), bool(token["end"]), token["attributes"]


def _is_crowded(attributes: str) -> bool:
    return len(attributes) > 20 * _MOST_ATTRIBUTES and len(attributes.split()) > _MOST_ATTRIBUTES


def _gap(token: re.Match[str]) -> str:
    name = (token["name"] or "").lower()
    return "\n" if name in BLOCKS else " " * (name in CELLS)
