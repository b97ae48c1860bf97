"""Ledger entries as people count them: a payment's fee and its cut are one movement."""

from collections.abc import Awaitable, Callable
from itertools import groupby

from msgspec.structs import replace

from piecework.server.store.paging import Window
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.statements import Line, Total

_FEE_OF = {
    "cut": "fee",
    "refund_cut": "refund_fee",
    "subscription_cut": "subscription_fee",
    "subscription_refund_cut": "subscription_refund_fee",
}


async def page(read: Callable[[Window], Awaitable[Page[Line]]], window: Window) -> Page[Line]:
    """It takes one entry more than the window, rather than part a fee from its cut."""
    found = await read(window)
    if found.next:
        beyond = await read(Window(found.next, 1))
        if beyond.items and _movement(beyond.items[0]) == _movement(found.items[-1]):
            found = Page(found.items + beyond.items, beyond.next)
    return Page([_joined(list(lines)) for _, lines in groupby(found.items, _movement)], found.next)


def totals(by_kind: list[Total]) -> dict[str, int]:
    added: dict[str, int] = {}
    for total in by_kind:
        kind = _FEE_OF.get(total.kind, total.kind)
        added[kind] = added.get(kind, 0) + total.amount
    return added


def _movement(line: Line) -> tuple[str, str]:
    return _FEE_OF.get(line.kind, line.kind), line.reference


def _joined(lines: list[Line]) -> Line:
    kind, _ = _movement(lines[0])
    return replace(lines[0], kind=kind, amount=Money(sum(line.amount for line in lines)))
