"""Lists of transactions, with their filters and their export. A fee and its cut show as one."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby

from litestar.response.streaming import ASGIStreamingResponse
from msgspec.structs import replace

from piecework.server.billing.statements.queries import DateFilter, one_of
from piecework.server.db.pagination import PageRequest
from piecework.server.http.responses import statement_headers
from piecework.server.web.request import WebRequest, chosen_days
from piecework.server.web.responses import View
from piecework.server.web.routing import page
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.statements import Line, Total

_FEE_OF = {
    "cut": "fee",
    "refund_cut": "refund_fee",
    "subscription_cut": "subscription_fee",
    "subscription_refund_cut": "subscription_refund_fee",
}
#: The filter's choices, each with the beginnings of the kinds of entry that it shows.
_KINDS = {
    "all": (),
    "tasks": ("fee", "cut", "compensation", "checker"),
    "subscriptions": ("subscription",),
    "refunds": ("refund", "subscription_refund"),
    "top-ups": ("topup", "dispute"),
    "credit": ("credit", "debit"),
    "payouts": ("payout",),
}
_ENTRIES = 40
_EXPORTED_DAYS = 30


async def chosen_transactions(request: WebRequest, book: str, when: DateFilter) -> Page[Line]:
    reports, kinds = request.market.reports, _chosen_kinds(request)
    entries = partial(reports.entries, request.caller, when, book=book, kinds=kinds)
    return await transactions_page(entries, request.page_of(_ENTRIES))


def _chosen_kinds(request: WebRequest) -> tuple[str, ...]:
    return _KINDS[one_of("kind", request.query_params.get("kind") or "all", tuple(_KINDS))]


@page("/transactions/{book:str}/csv")
async def transactions_csv(request: WebRequest, book: str) -> View:
    when, kinds = chosen_days(request, _EXPORTED_DAYS), _chosen_kinds(request)
    pieces = await request.market.reports.entries_csv(request.caller, when, book, kinds)
    headers = statement_headers(f"{book}-{when.first}-to-{when.last}.csv")
    return ASGIStreamingResponse(iterator=pieces, media_type="text/csv", headers=headers)


async def transactions_page(
    read: Callable[[PageRequest], Awaitable[Page[Line]]], window: PageRequest
) -> Page[Line]:
    """The page gets one extra entry if it would otherwise separate a fee from its cut."""
    found = await read(window)
    if found.next:
        beyond = await read(PageRequest(found.next, 1))
        if beyond.items and _transaction_key(beyond.items[0]) == _transaction_key(found.items[-1]):
            found = Page(found.items + beyond.items, beyond.next)
    return Page(
        [_joined(list(lines)) for _, lines in groupby(found.items, _transaction_key)], found.next
    )


def transaction_totals(by_kind: list[Total]) -> dict[str, int]:
    added: dict[str, int] = {}
    for total in by_kind:
        kind = _FEE_OF.get(total.kind, total.kind)
        added[kind] = added.get(kind, 0) + total.amount
    return added


def _transaction_key(line: Line) -> tuple[str, str]:
    return _FEE_OF.get(line.kind, line.kind), line.reference


def _joined(lines: list[Line]) -> Line:
    kind, _ = _transaction_key(lines[0])
    return replace(lines[0], kind=kind, amount=Money(sum(line.amount for line in lines)))


ROUTES = (transactions_csv,)
