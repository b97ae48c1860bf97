"""A seller's part of the overview: what they have earned, their listings, and what needs doing."""

import asyncio
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from msgspec import Struct

from piecework.server.billing.statements.queries import DateFilter
from piecework.server.catalog.versions import Version
from piecework.server.web.health import ListingHealth, health_of
from piecework.server.web.request import WebRequest
from piecework.server.web.selling.earnings import income_of
from piecework.server.web.selling.listings import (
    ListingRow,
    listing_path,
    listing_row,
    own_versions,
)
from piecework_schemas.payouts import Earnings
from piecework_schemas.statements import Usage

_LISTINGS = 5
_TO_DO = 6
_URGENCY = {"bad": 0, "wary": 1, "": 2}


class ToDo(Struct, frozen=True):
    tone: str
    title: str
    advice: str
    path: str


class SellerSummary(Struct, frozen=True, kw_only=True):
    owed: Earnings
    earned: int
    by_day: Usage
    #: The busiest, of `listings` in all, of which `working` get tasks and do them.
    rows: list[ListingRow]
    listings: int
    working: int
    #: The most urgent, of `to_do_count` in all.
    to_do: list[ToDo]
    to_do_count: int


async def seller_summary(request: WebRequest, when: DateFilter) -> SellerSummary | None:
    """None for an account that has no listing."""
    market, caller = request.market, request.caller
    if not (versions := list(own_versions(request))):
        return None
    owed, by_day, income = await asyncio.gather(
        market.payouts.books.earnings(caller),
        market.reports.usage(caller, when, book="earnings"),
        income_of(request, when),
    )
    healths = {version: health_of(market, version) for version in versions}
    to_do = [each for pair in healths.items() for each in islice(_for_listing(request, *pair), 1)]
    if owed.method == "stripe" and await market.payouts.accounts.awaits_seller(caller):
        advice = "Stripe needs to know who you are and where to send your earnings."
        to_do.insert(0, ToDo("wary", "Set up your payouts", advice, "/sell/payouts"))
    busiest = nlargest(_LISTINGS, versions, key=lambda version: _attempts(request, version))
    return SellerSummary(
        owed=owed,
        earned=sum(income.values()),
        by_day=by_day,
        rows=[listing_row(request, version) for version in busiest],
        listings=len(versions),
        working=sum(health.competes for health in healths.values()),
        to_do=sorted(to_do, key=lambda each: _URGENCY[each.tone])[:_TO_DO],
        to_do_count=len(to_do),
    )


def _attempts(request: WebRequest, version: Version) -> float:
    profiles = request.market.reputation.profiles
    return sum(profiles.peek(version.listing.id, id).samples for id in version.offers)


def _for_listing(request: WebRequest, version: Version, health: ListingHealth) -> Iterator[ToDo]:
    """The most urgent first. That its seller awaits admission is said once, for the account."""
    title, path = (
        request.titles.of_listing(version.listing.name),
        listing_path(version.listing.name),
    )
    if health.advice and health.state != "by_name_only":
        yield ToDo(health.tone, f"{title}: {health.label.lower()}", health.advice, path)
    if any(version.example_results.values()):
        advice = "It ranks behind its rivals until they pass."
        yield ToDo("wary", f"{title}: fails its examples", advice, path)
    if version.is_listed and (missing := _missing_from_page(version)):
        advice = f"Customers choose by the store page, and it has no {' and no '.join(missing)}."
        yield ToDo("", f"{title}: finish its store page", advice, f"{path}/edit")


def _missing_from_page(version: Version) -> list[str]:
    shown = version.listing.presentation
    parts = {"README": shown.readme, "category": shown.categories}
    return [name for name, given in parts.items() if not given]
