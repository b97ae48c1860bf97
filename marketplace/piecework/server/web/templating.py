"""The Jinja environment, with autoescaping: its filters, its globals and the sidebar."""

import json
import re
from collections.abc import Callable, Sequence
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
from piecework.server.web.amounts import shown_amount
from piecework.server.web.charts import chart_of
from piecework.server.web.csrf import csrf_token
from piecework.server.web.forms import in_page_words
from piecework.server.web.health import ListingHealth, health_of
from piecework.server.web.manual.help_links import help_for
from piecework.server.web.titles import in_words, title_from
from piecework_schemas import limits, wire
from piecework_schemas.accuracy import STANDING_LABELS, accuracy_label, checks_label
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.presentation import CATEGORIES

_NO_VALUE = "\N{EN DASH}"
_ROW_OR_CELL = re.compile(r"<(tr|td|th)\b")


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
def _money(context: Context, micros: int | None, exact: bool = False) -> str:
    return _NO_VALUE if micros is None else shown_amount(micros, context["currency"], exact)


@pass_context
def _in_page_words(context: Context, said: Any) -> Markup:
    """Takes an error, a stored problem or the text of a warning."""
    code, text = (None, said) if isinstance(said, str) else (said.code, said.detail)
    return in_page_words(text, context["currency"], code)


@pass_context
def _health(context: Context, listing: str, capability: str = "") -> ListingHealth:
    market = context["request"].market
    return health_of(market, market.catalog.named(listing), capability)


@pass_context
def _capability_title(context: Context, capability: Capability | str) -> str:
    """Takes one listing's capability, or an id that several may share."""
    if isinstance(capability, Capability):
        return str(context["request"].titles.of_offer(capability))
    return str(context["request"].titles.of_capability(capability))


@pass_context
def _listing_title(context: Context, name: str) -> str:
    return str(context["request"].titles.of_listing(name))


@pass_context
def _workflow_title(context: Context, capability_ids: Sequence[str]) -> str:
    return str(context["request"].titles.of_workflow(capability_ids))


def _with_column_labels(rows: Markup, headings: list[str]) -> Markup:
    """Gives each cell its column's heading, which a phone shows in place of the table's head."""
    column = 0

    def label(tag: re.Match[str]) -> str:
        nonlocal column
        column = 0 if tag[1] == "tr" else column + 1
        heading = headings[column - 1].lstrip(">") if 1 < column <= len(headings) else ""
        return f'{tag[0]} data-label="{escape(heading)}"' if heading else tag[0]

    return Markup(_ROW_OR_CELL.sub(label, rows))  # noqa: S704 - the rows are escaped already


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
    as_given = Markup if isinstance(text, Markup) else str
    told = site.with_contact(str(text))
    if not (site.contact and site.contact in told):
        return escape(text)
    before, contact, after = told.partition(site.contact)
    if site.contact_url:
        contact = Markup('<a class="site-contact" href="{}">{}</a>').format(
            site.contact_url, contact
        )
    return Markup().join([as_given(before), contact, as_given(after)])


_FILTERS: dict[str, Callable[..., Any]] = {
    "money": _money,
    "health": _health,
    "capability_title": _capability_title,
    "listing_title": _listing_title,
    "workflow_title": _workflow_title,
    "field_title": title_from,
    "in_words": in_words,
    "in_page_words": _in_page_words,
    "with_column_labels": _with_column_labels,
    "typed_amount": lambda amount: str(Money(amount)).rstrip("0").rstrip("."),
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
    _SidebarSection("", {"/home": "Overview"}),
    _SidebarSection(
        "Operate",
        {
            "/operate/revenue": "Revenue",
            "/operate/accounts": "Accounts",
            "/operate/fields": "Field queue",
            "/operate/cases": "Moderation",
            "/operate/payouts": "Payout runs",
            "/operate/books": "Audit",
            "/operate/site": "Your site",
            "/operate/settings": "Marketplace settings",
        },
        is_for_operator=True,
    ),
    _SidebarSection(
        "Buy",
        {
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
        "Account",
        {
            "/keys": "API keys",
            "/members": "Members",
            "/billing": "Billing",
            "/statements": "Statements",
            "/account": "Settings",
            "/leave": "Export or close",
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
        "help_for": help_for,
        "limits": limits,
        "nonce": lambda: token_hex(12),
        "sections": _SIDEBAR,
    }
    return environment
