"""The Jinja environment, with autoescaping: its filters, its globals and the sidebar."""

import json
from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from secrets import token_hex
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from msgspec import Struct

from piecework.server.web import assets
from piecework.server.web.charts import chart_of
from piecework.server.web.csrf import csrf_token
from piecework_metering.stripe.amounts import has_cents
from piecework_schemas import limits, wire
from piecework_schemas.accuracy import STANDING_LABELS, accuracy_label, checks_label
from piecework_schemas.money import MICROS_PER_UNIT
from piecework_schemas.presentation import CATEGORIES

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
_NO_VALUE = "\N{EN DASH}"


def format_amount(micros: int | None, currency: str) -> str:
    """The exact amount, with no trailing zeros beyond the cents."""
    if micros is None:
        return _NO_VALUE
    units, rest = divmod(abs(micros), MICROS_PER_UNIT)
    places = f"{rest:06d}".rstrip("0").ljust(2 if has_cents(currency) else 0, "0")
    digits = f"{units:,}.{places}".rstrip(".")
    sign = "\N{MINUS SIGN}" if micros < 0 else ""
    return sign + _SYMBOLS.get(currency, f"{currency}\N{NO-BREAK SPACE}") + digits


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _NO_VALUE
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def percent(share: float | None) -> str:
    """Rounds down, so that less than 100% is never shown as 100%."""
    if share is None:
        return _NO_VALUE
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


@pass_context
def _money(context: Context, micros: int | None) -> str:
    return format_amount(micros, context["currency"])


@pass_context
def _when(context: Context, moment: datetime | None, pattern: str = "%-d %b %Y, %H:%M") -> str:
    """In the account's time zone."""
    zone = ZoneInfo(context["me"].time_zone if context["me"] else "UTC")
    return moment.astimezone(zone).strftime(pattern) if moment else _NO_VALUE


@pass_context
def _day(context: Context, moment: datetime | None) -> str:
    return _when(context, moment, "%-d %b %Y")


@pass_context
def _with_query(context: Context, changes: dict[str, object]) -> str:
    """This page's URL with some query parameters changed. None removes a parameter."""
    request = context["request"]
    kept = [(k, v) for k, v in request.query_params.multi_items() if k not in changes]
    query = [*kept, *((k, v) for k, v in changes.items() if v)]
    return str(request.path_and_query.partition("?")[0]) + (f"?{urlencode(query)}" if query else "")


@pass_context
def _with_contact(context: Context, text: str) -> Markup:
    """The text as `Site.with_contact` gives it, with the contact as a link."""
    site = context["site"]
    text = site.with_contact(text)
    if not (site.contact_url and site.contact in text):
        return escape(text)
    before, contact, after = text.partition(site.contact)
    link = Markup('{}<a class="site-contact" href="{}">{}</a>{}')
    return link.format(before, site.contact_url, contact, after)


_FILTERS: dict[str, Callable[..., Any]] = {
    "money": _money,
    "typed_amount": lambda amount: str(amount).rstrip("0").rstrip("."),
    "when": _when,
    "day": _day,
    "with_query": _with_query,
    "with_contact": _with_contact,
    "accuracy": lambda scores: accuracy_label(scores.standing, scores.accuracy),
    "checks": checks_label,
    "standing": STANDING_LABELS.__getitem__,
    "short_day": lambda day: f"{day:%-d %b}",
    "month": lambda month: f"{date.fromisoformat(f'{month}-01'):%B %Y}",
    "duration": duration,
    "percent": percent,
    "number": lambda number: _NO_VALUE if number is None else f"{number:,}",
    "words": lambda name: str(name).replace("_", " ").capitalize(),
    "short_id": lambda text: f"{text.partition('_')[0]}_…{text[-8:]}",
    "pretty": lambda value: json.dumps(wire.to_plain(value), indent=2, ensure_ascii=False),
}


class _SidebarSection(Struct, frozen=True):
    title: str
    #: Each page's title, by its path.
    pages: dict[str, str]
    is_for_operator: bool = False


_SIDEBAR = (
    _SidebarSection(
        "Buy",
        {
            "/home": "Overview",
            "/playground": "Playground",
            "/tasks": "Tasks",
            "/batches": "Batches",
            "/schedules": "Schedules",
            "/usage": "Spending",
            "/wallet": "Wallet",
            "/subscriptions": "Subscriptions",
        },
    ),
    _SidebarSection(
        "Sell",
        {
            "/sell/listings": "Listings",
            "/sell/fields": "Proposals",
            "/sell/earnings": "Earnings",
            "/sell/payouts": "Payouts",
        },
    ),
    _SidebarSection(
        "Operate",
        {
            "/operate/revenue": "Revenue",
            "/operate/accounts": "Accounts",
            "/operate/fields": "Field queue",
            "/operate/cases": "Cases",
            "/operate/payouts": "Payout runs",
            "/operate/books": "Audit",
            "/operate/site": "Your site",
            "/operate/settings": "Marketplace settings",
        },
        is_for_operator=True,
    ),
    _SidebarSection(
        "Account",
        {
            "/keys": "API keys",
            "/members": "Members",
            "/statements": "Statements",
            "/account": "Settings",
        },
    ),
)


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("piecework.server.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= _FILTERS
    environment.globals |= {
        "asset": assets.asset_url,
        "categories": CATEGORIES,
        "chart_of": chart_of,
        "csrf_token": csrf_token,
        "limits": limits,
        "nonce": lambda: token_hex(12),
        "sections": _SIDEBAR,
    }
    return environment
