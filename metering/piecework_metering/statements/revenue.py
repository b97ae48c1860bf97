"""The revenue report: the whole marketplace's takings and liabilities over a range of days."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements import sums
from piecework_metering.statements.periods import Days
from piecework_schemas.money import Money
from piecework_schemas.statements import Liabilities, RevenueReport, Takings, Total

_FEES, _CUTS = ("fee", "subscription_fee"), ("cut", "subscription_cut")
_REFUNDED_FEES = ("refund_fee", "subscription_refund_fee")
_REFUNDED_CUTS = ("refund_cut", "subscription_refund_cut")

#: It reads up to the present, because a past balance is today's less all that has moved since.
_MOVED = text(f"""
    WITH {sums.fresh(str(sums.ALL))}
    SELECT width_bucket(at, CAST(:bounds AS timestamptz[])), book, kind, sum(entries), sum(amount)
    FROM (
        SELECT starts_at AS at, book, kind, entries, amount FROM entry_sums
        WHERE owner_id = '{sums.EVERYONE}' AND starts_at >= :starts_at
        UNION ALL
        SELECT posted_at, book, kind, 1, amount FROM fresh_sides WHERE posted_at >= :starts_at
    ) AS parts GROUP BY 1, 2, 3
""")
_BALANCES = text("""
    SELECT (SELECT coalesce(sum(balance), 0) FROM wallets),
           (SELECT coalesce(sum(amount), 0) FROM tallies WHERE book = 'earnings')
""")
#: A purchase never overdraws a book, so only those that have lost money otherwise are looked at.
_DEBTS = text(f"""
    WITH {sums.fresh(str(sums.ALL))}, drawn_on (owner_id, book) AS (
        SELECT DISTINCT from_owner, from_book FROM entries
        WHERE from_book IN ('wallet', 'earnings')
          AND to_book NOT IN ('earnings', 'revenue') AND posted_at < :ends_at
    ), parts (owner_id, book, at, amount) AS (
        SELECT owner_id, book, CAST(NULL AS timestamptz), balance
        FROM drawn_on JOIN wallets USING (owner_id) WHERE book = 'wallet'
        UNION ALL
        SELECT owner_id, book, NULL, amount FROM drawn_on JOIN tallies USING (owner_id, book)
        UNION ALL
        SELECT owner_id, book, starts_at, -amount FROM drawn_on, LATERAL (
            SELECT starts_at, amount FROM entry_sums
            WHERE owner_id = drawn_on.owner_id AND book = drawn_on.book AND starts_at >= :starts_at
            OFFSET 0
        ) AS since
        UNION ALL
        SELECT owner_id, book, posted_at, -amount
        FROM drawn_on JOIN fresh_sides USING (owner_id, book) WHERE posted_at >= :starts_at
    )
    SELECT book, -sum(least(opening, 0)), -sum(least(closing, 0)) FROM (
        SELECT book, sum(amount) AS opening,
               sum(amount) FILTER (WHERE at IS NULL OR at >= :ends_at) AS closing
        FROM parts GROUP BY owner_id, book
    ) AS balances GROUP BY book
""")


class _Moved(NamedTuple):
    #: Counted from 1. The number after the report's last day stands for all later time.
    day: int
    book: str
    kind: str
    entries: int
    amount: int


async def report(connection: AsyncConnection, days: Days, currency: str) -> RevenueReport:
    """`connection` must see one snapshot."""
    await sums.force_custom_plans(connection)
    bounds, dates = days.bounds(), days.each()
    rows = await connection.execute(_MOVED, {"bounds": bounds, "starts_at": bounds[0]})
    moved = [_Moved(day, book, kind, int(n), int(amount)) for day, book, kind, n, amount in rows]
    within = [each for each in moved if each.day <= len(dates)]
    by_day = defaultdict(list)
    for each in within:
        by_day[each.day].append(each)
    opening, closing = await _liabilities(connection, moved, bounds)
    return RevenueReport(
        currency=currency,
        time_zone=days.time_zone,
        first_day=days.first,
        last_day=days.last,
        total=_takings(None, within),
        days=[_takings(day, by_day[number]) for number, day in enumerate(dates, 1)],
        opening=opening,
        closing=closing,
        books=_books(within),
    )


def _net(moved: Iterable[_Moved], book: str, *kinds: str) -> int:
    return sum(m.amount for m in moved if m.book == book and (not kinds or m.kind in kinds))


def _takings(day: date | None, moved: list[_Moved]) -> Takings:
    return Takings(
        day=day,
        sales=Money(-_net(moved, "wallet", *_FEES, *_CUTS)),
        refunds=Money(_net(moved, "wallet", *_REFUNDED_FEES, *_REFUNDED_CUTS)),
        cut=Money(_net(moved, "revenue", *_CUTS)),
        refunded_cut=Money(-_net(moved, "revenue", *_REFUNDED_CUTS)),
        compensation=Money(-_net(moved, "revenue", "compensation")),
        revenue=Money(_net(moved, "revenue")),
        stripe_fees=Money(-_net(moved, "costs")),
        granted=Money(-_net(moved, "granted")),
        topped_up=Money(-_net(moved, "cards") - _net(moved, "costs")),
        paid_out=Money(_net(moved, "paid_out")),
    )


def _books(moved: list[_Moved]) -> dict[str, list[Total]]:
    entries, amounts = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in moved:
        entries[each.book, each.kind] += each.entries
        amounts[each.book, each.kind] += each.amount
    books: dict[str, list[Total]] = {}
    for (book, kind), count in sorted(entries.items()):
        books.setdefault(book, []).append(Total(kind, count, Money(amounts[book, kind])))
    return books


async def _liabilities(
    connection: AsyncConnection, moved: list[_Moved], bounds: list[datetime]
) -> tuple[Liabilities, Liabilities]:
    wallets, earnings = map(int, (await connection.execute(_BALANCES)).one())
    found = await connection.execute(_DEBTS, {"starts_at": bounds[0], "ends_at": bounds[-1]})
    opening_debts, closing_debts = Counter[str](), Counter[str]()
    for book, opening, closing in found:
        opening_debts[book], closing_debts[book] = int(opening), int(closing)

    def before(since: list[_Moved], debts: Counter[str]) -> Liabilities:
        return Liabilities(
            wallets=Money(wallets - _net(since, "wallet") + debts["wallet"]),
            earnings=Money(earnings - _net(since, "earnings") + debts["earnings"]),
            debts=Money(debts["wallet"]),
            earnings_debts=Money(debts["earnings"]),
        )

    later = [each for each in moved if each.day == len(bounds)]
    return before(moved, opening_debts), before(later, closing_debts)
