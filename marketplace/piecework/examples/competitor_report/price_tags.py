"""The prices in a page's lines, each with its period and the heading that it stands under."""

import re
from collections.abc import Iterator, Sequence, Set

from piecework.examples.competitor_report.rivals import Offer, Period
from piecework.examples.phrases import clipped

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


def offers_in(lines: Sequence[str], headings: Set[str]) -> list[Offer]:
    """Each once, in the page's order. A free one has no currency."""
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
    """Only the first price on a line: a second is mostly the same one for another period."""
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
    """1,299.50 and 1.299,50 are the same. Three digits after a mark are thousands, but for 0."""
    *groups, last = re.split("[., ]", text)
    is_fraction = groups and (len(last) < 3 or groups == ["0"])
    return float(f"{''.join(groups)}{'.' if is_fraction else ''}{last}")


def _period(terms: str, before: str) -> Period:
    if not (found := _PERIOD.search(terms) or _PERIOD.search(before[-_NAME_CHARS:])):
        return "once"
    return "month" if found["month"] else "year"


def _label(before: str) -> str:
    """As in "Team: $12", or a table's row."""
    label = re.sub(r"(?i)\b(?:from|only|just|starts?|starting|at|is|costs?|ab)\b", "", before)
    return clipped(label, _NAME_CHARS).strip(" :-\N{EN DASH}—(") if len(label.split()) < 4 else ""
