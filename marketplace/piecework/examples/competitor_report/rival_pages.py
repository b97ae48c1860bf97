"""What a rival's page says of it: its name, its pitch, its prices and its features."""

import re

from selectolax.lexbor import LexborHTMLParser, LexborNode

from piecework.examples.competitor_report.price_tags import offers_in
from piecework.examples.competitor_report.rivals import Profile
from piecework.examples.digests import is_prose
from piecework.examples.markup import flat_text, is_tangled
from piecework.examples.pages import read_flat
from piecework.examples.phrases import clipped, stems

NAME_CHARS, SUMMARY_CHARS, FEATURE_CHARS = 60, 300, 100
MOST_FEATURES, MOST_OFFERS = 40, 12
_MOST_LINES = 2_000

#: Struck-out text is an old price, or a feature that is left out.
_UNREAD = ["script", "style", "template", "nav", "aside", "footer", "svg", "button", "del", "s"]
_MENUS_AND_CODE = '[role="navigation"], [role="menu"], pre, code'
_RAISED_CENTS = re.compile(r"(?<=[0-9])<sup[^<>]{0,200}>[.,]?([0-9]{2})</sup>")
_TITLE_GAP = re.compile(r" [-\N{EN DASH}—·•] |: | ?[|\N{FULLWIDTH VERTICAL LINE}] ?")
_NOT_A_NAME = re.compile(r"(?i)\b(?:pricing|prices?|plans?|home|features|preise|tarifs)\b|价格")
_NOT_A_FEATURE = re.compile(r"(?i)[✗✘✕❌]|(?:no|not|without|everything in)\b")


def read_rival(html: str) -> tuple[Profile, str]:
    """The profile, and the text that it was read from."""
    plain = read_flat(html)
    tree = LexborHTMLParser("" if is_tangled(html) else _RAISED_CENTS.sub(r".\1", html))
    tree.strip_tags(_UNREAD, recursive=True)
    for node in reversed(tree.css(_MENUS_AND_CODE)):
        node.decompose()
    text = flat_text((tree.body and tree.body.html) or "").strip() or plain.page_text
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()][:_MOST_LINES]
    summary = _meta(tree, "description", "og:description") or next(filter(is_prose, lines), "")
    offers = offers_in(lines, set(map(_words, tree.css("h1, h2, h3, h4, h5, h6")[:_MOST_LINES])))
    profile = Profile(
        name=clipped(_meta(tree, "og:site_name") or _name_in(plain.page_title), NAME_CHARS),
        summary=clipped(summary, SUMMARY_CHARS),
        offers=offers[:MOST_OFFERS],
        features=_features(tree, {offer.name for offer in offers})[:MOST_FEATURES],
    )
    return profile, "\n".join(lines)


def _name_in(title: str) -> str:
    """Empty for a title such as "Pricing"."""
    parts = [part.strip() for part in _TITLE_GAP.split(title[:SUMMARY_CHARS])]
    names = [part for part in parts if part and not _NOT_A_NAME.search(part)]
    bare = [
        name for part in parts if (name := _NOT_A_NAME.sub("", part).strip(" &")) not in ("", "and")
    ]
    return min(names or bare, key=lambda name: len(name.split()), default="")


def _features(tree: LexborHTMLParser, offer_names: set[str]) -> list[str]:
    """The items of its lists, or else its small headings."""
    for selector in ("li", "h3, h4, dt"):
        texts = (_words(node) for node in tree.css(selector)[:_MOST_LINES] if _is_plain(node))
        fitting = (text for text in texts if len(text) <= FEATURE_CHARS and _is_feature(text))
        found = dict.fromkeys(clipped(text).lstrip("✓✔✅•· ").rstrip(".") for text in fitting)
        if features := [text for text in found if text and text not in offer_names]:
            return features
    return []


def _is_plain(node: LexborNode) -> bool:
    """Neither a menu's link nor a list of its own."""
    link = node.css_first("a")
    return not (node.css_first("ul, ol") or (link and stems(_words(link)) == stems(_words(node))))


def _is_feature(text: str) -> bool:
    return not (_NOT_A_FEATURE.match(text) or text.endswith("?") or offers_in([text], set()))


def _words(node: LexborNode) -> str:
    return " ".join(flat_text(node.html or "").split())


def _meta(tree: LexborHTMLParser, *names: str) -> str:
    node = tree.css_first(", ".join(f'meta[name="{n}" i], meta[property="{n}"]' for n in names))
    return (node.attributes.get("content") or "").strip() if node else ""
