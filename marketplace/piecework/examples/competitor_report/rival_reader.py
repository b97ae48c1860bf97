"""`competitor.read`: each rival's name, pitch, prices and features, from its own pages."""

import asyncio
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from selectolax.lexbor import LexborHTMLParser, LexborNode

from piecework import Agent, AgentError, Context
from piecework.examples import samples
from piecework.examples.competitor_report.shared_types import (
    MOST_RIVALS,
    Offer,
    Period,
    Profile,
    require_few,
)
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.pages import flat_text, is_slow_to_parse, read_flat
from piecework.examples.text import clipped, is_prose, stems

_LINE_CHARS = 300
_NAME_CHARS = 40
#: A bare $ is taken for the US dollar, and ¥ for the yen.
_SIGNS = {
    "US$": "USD",
    "CA$": "CAD",
    "C$": "CAD",
    "AU$": "AUD",
    "A$": "AUD",
    "R$": "BRL",
    "$": "USD",
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "₩": "KRW",
    "¥": "JPY",
    "円": "JPY",
    "元": "CNY",
    "zł": "PLN",
}
_CODE = "USD|EUR|GBP|CAD|AUD|NZD|CHF|JPY|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN"
_CURRENCY = "|".join([*map(re.escape, _SIGNS), _CODE])
_NUMBER = r"[0-9]{1,9}(?:[.,][0-9]{3}| [0-9]{3}(?=[.,]| ?[€zSNDP])){0,3}(?:[.,][0-9]{1,2})?"
_PRICE = re.compile(
    rf"(?P<sign>{_CURRENCY}) ?(?P<number>(?>{_NUMBER}))(?![0-9])(?: ?(?P<code>{_CODE}))?"
    rf"|(?<![0-9.,])(?P<number_first>(?>{_NUMBER})) ?(?P<sign_last>{_CURRENCY})(?![0-9])"
)
_NO_PRICE_BEFORE = re.compile(
    r"\b(?:save|saves|saving|was|over|above|worth|raised|extra|shipping|delivery)\W+(?:\w+ ){0,2}$",
    re.IGNORECASE,
)
_NO_PRICE_AFTER = re.compile(
    r"(?:[kmb]|bn| ?[mb]illion| off| (?:in |of )?(?:free )?credits?| shipping| delivery)\b",
    re.IGNORECASE,
)
_PERIOD = re.compile(
    r"(?P<month>\b(?:mo|month|monthly|monat|monatlich|mois|mes)\b|月)"
    r"|\b(?:yr|year|yearly|annum|annual|annually|jahr|jährlich|año)\b|(?:/ ?|par )an\b|年",
    re.IGNORECASE,
)
_PER_USER = re.compile(r"(?:per |pro |an? |/ ?)(?:user|seat|member|person|nutzer)", re.IGNORECASE)
_GOES_ON = re.compile(r"/|(?:per|pro|par|a|each|monthly|yearly)\b", re.IGNORECASE)
_FREE = re.compile(r"(?:free|kostenlos|gratuit|gratis|免费)(?: forever| plan)?\W*", re.IGNORECASE)
NAME_CHARS, _SUMMARY_CHARS, _FEATURE_CHARS = 60, 300, 100
_MOST_FEATURES, _MOST_OFFERS = 40, 12
_MOST_LINES = 2_000
#: Struck-out text is an old price, or a feature that is left out.
_UNREAD = ["script", "style", "template", "nav", "aside", "footer", "svg", "button", "del", "s"]
_MENUS_AND_CODE = '[role="navigation"], [role="menu"], pre, code'
_RAISED_CENTS = re.compile(r"(?<=[0-9])<sup[^<>]{0,200}>[.,]?([0-9]{2})</sup>")
_TITLE_GAP = re.compile(r" [-\N{EN DASH}—·•] |: | ?[|\N{FULLWIDTH VERTICAL LINE}] ?")
_NOT_A_NAME = re.compile(r"(?i)\b(?:pricing|prices?|plans?|home|features|preise|tarifs)\b|价格")
_NOT_A_FEATURE = re.compile(r"(?i)[✗✘✕❌]|(?:no|not|without|everything in)\b")
_SHOWN_CHARS = 6_000
_INSTRUCTIONS = "Sum up what this company sells in one sentence, and name each feature it claims."
agent = Agent(
    "rival-reader",
    version="1.1.0",
    description="Reads rivals' product pages.",
    title="Competitor page reader",
    categories=["research", "web"],
    readme=Path("../readmes/rival-reader.md"),
)


@agent.capability(
    "competitor.read",
    title="Read competitors' pages",
    outputs=["competitor_profiles"],
    price=with_tokens("0.010"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when=f"You have the HTML of up to {MOST_RIVALS} product or pricing pages.",
    not_for="Fetching pages, or pages drawn by scripts.",
    examples=[{"input": {"pages_html": samples.rival_pages()}}],
)
async def read(
    pages_html: list[str], context: Context, page_urls: list[str] | None = None
) -> dict[str, list[Profile]]:
    """Gives each rival's name, pitch, prices and features, from its pages."""
    require_few(len(pages_html), "pages")
    if page_urls and len(page_urls) != len(pages_html):
        raise AgentError("invalid_input", "Give one address for each page, or none.")
    profiles: dict[str, Profile] = {}
    for number, (html, url) in enumerate(zip_longest(pages_html, page_urls or ()), 1):
        page = await _profile(html, number, context)
        _add(page, profiles.setdefault(page.name.casefold(), Profile(page.name, url or "")))
    return {"competitor_profiles": list(profiles.values())}


def _offers_in(lines: Sequence[str], headings: Set[str]) -> list[Offer]:
    """The distinct prices in a page's lines, with their periods and headings.

    A free one has no currency.
    """
    offers: dict[Offer, None] = {}
    heading = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if line in headings and not _PRICE.search(line[:_LINE_CHARS]):
            heading = line if len(line) <= _NAME_CHARS else ""
        if _FREE.fullmatch(line):
            offers[Offer(0, "", heading)] = None
        elif len(line) <= _LINE_CHARS:
            whole = f"{line} {following[:_LINE_CHARS]}" if _GOES_ON.match(following) else line
            offers |= dict.fromkeys(_offers(whole, len(line), heading))
    return list(offers)


def _offers(text: str, own_chars: int, heading: str) -> Iterator[Offer]:
    """Only the first price on a line, as a second is usually the same one for another period."""
    for found in _PRICE.finditer(text, 0, own_chars):
        before, after = text[: found.start()], text[found.end() :]
        if _NO_PRICE_BEFORE.search(
            before, max(0, len(before) - _NAME_CHARS)
        ) or _NO_PRICE_AFTER.match(after):
            continue
        sign = found["code"] or found["sign"] or found["sign_last"]
        price = _number(found["number"] or found["number_first"])
        terms = _PRICE.split(after, maxsplit=1)[0][:_NAME_CHARS]
        name = heading if heading and _PERIOD.search(before) else _label(before) or heading
        if price:
            per_user = bool(_PER_USER.search(terms))
            yield Offer(price, _SIGNS.get(sign, sign), name, _period(terms, before), per_user)
        else:
            yield Offer(0, "", name)
        return


def _number(text: str) -> float:
    """Reads 1,299.50 and 1.299,50. Three digits after a separator are thousands, unless after 0."""
    *groups, last = re.split("[., ]", text)
    is_fraction = groups and (len(last) < 3 or groups == ["0"])
    return float(f"{''.join(groups)}{'.' if is_fraction else ''}{last}")


def _period(terms: str, before: str) -> Period:
    if not (found := _PERIOD.search(terms) or _PERIOD.search(before[-_NAME_CHARS:])):
        return "once"
    return "month" if found["month"] else "year"


def _label(before: str) -> str:
    """The name before a price, as in "Team: $12" or a table's row."""
    label = re.sub(r"(?i)\b(?:from|only|just|starts?|starting|at|is|costs?|ab)\b", "", before)
    return clipped(label, _NAME_CHARS).strip(" :-\N{EN DASH}—(") if len(label.split()) < 4 else ""


def _read_rival(html: str) -> tuple[Profile, str]:
    """The profile, and the text that it was read from."""
    plain = read_flat(html)
    tree = LexborHTMLParser("" if is_slow_to_parse(html) else _RAISED_CENTS.sub(r".\1", html))
    tree.strip_tags(_UNREAD, recursive=True)
    for node in reversed(tree.css(_MENUS_AND_CODE)):
        node.decompose()
    text = flat_text((tree.body and tree.body.html) or "").strip() or plain.page_text
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()][:_MOST_LINES]
    summary = _meta(tree, "description", "og:description") or next(filter(is_prose, lines), "")
    offers = _offers_in(lines, set(map(_words, tree.css("h1, h2, h3, h4, h5, h6")[:_MOST_LINES])))
    profile = Profile(
        name=clipped(_meta(tree, "og:site_name") or _name_in(plain.page_title), NAME_CHARS),
        summary=clipped(summary, _SUMMARY_CHARS),
        offers=offers[:_MOST_OFFERS],
        features=_features(tree, {offer.name for offer in offers})[:_MOST_FEATURES],
    )
    return profile, "\n".join(lines)


def _name_in(title: str) -> str:
    """Empty for a title such as "Pricing"."""
    parts = [part.strip() for part in _TITLE_GAP.split(title[:_SUMMARY_CHARS])]
    names = [part for part in parts if part and not _NOT_A_NAME.search(part)]
    bare = [
        name for part in parts if (name := _NOT_A_NAME.sub("", part).strip(" &")) not in ("", "and")
    ]
    return min(names or bare, key=lambda name: len(name.split()), default="")


def _features(tree: LexborHTMLParser, offer_names: set[str]) -> list[str]:
    """The items of its lists, or else its small headings."""
    for selector in ("li", "h3, h4, dt"):
        texts = (_words(node) for node in tree.css(selector)[:_MOST_LINES] if _is_plain(node))
        fitting = (text for text in texts if len(text) <= _FEATURE_CHARS and _is_feature(text))
        found = dict.fromkeys(clipped(text).lstrip("✓✔✅•· ").rstrip(".") for text in fitting)
        if features := [text for text in found if text and text not in offer_names]:
            return features
    return []


def _is_plain(node: LexborNode) -> bool:
    """Whether the node is neither a menu link nor the parent of another list."""
    link = node.css_first("a")
    return not (node.css_first("ul, ol") or (link and stems(_words(link)) == stems(_words(node))))


def _is_feature(text: str) -> bool:
    return not (_NOT_A_FEATURE.match(text) or text.endswith("?") or _offers_in([text], set()))


def _words(node: LexborNode) -> str:
    return " ".join(flat_text(node.html or "").split())


def _meta(tree: LexborHTMLParser, *names: str) -> str:
    node = tree.css_first(", ".join(f'meta[name="{n}" i], meta[property="{n}"]' for n in names))
    return (node.attributes.get("content") or "").strip() if node else ""


@dataclass
class _Reading:
    summary: str
    features: list[str]


async def _profile(html: str, number: int, context: Context) -> Profile:
    try:
        profile, text = await asyncio.to_thread(_read_rival, html)
    except AgentError:
        raise AgentError("invalid_input", f"Page {number} has no title and no text.") from None
    profile.name = profile.name or f"Page {number}"
    if reading := await ask_model(_Reading, _INSTRUCTIONS, text[:_SHOWN_CHARS], context):
        profile.summary = clipped(reading.summary, _SUMMARY_CHARS) or profile.summary
        features = (clipped(each, _FEATURE_CHARS) for each in reading.features)
        profile.features = list(filter(None, features)) or profile.features
    return profile


def _add(page: Profile, rival: Profile) -> None:
    """Merges a page into the profile of the rival with the same name."""
    rival.summary = rival.summary or page.summary
    rival.offers = [*dict.fromkeys(rival.offers + page.offers)][:_MOST_OFFERS]
    rival.features = [*dict.fromkeys(rival.features + page.features)][:_MOST_FEATURES]
