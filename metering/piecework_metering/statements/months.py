"""Monthly statements: drafts of open months, and closing the months that are over.

A statement begins at the instant when the previous one ended, even if the time zone has changed.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Row, exists, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.ledger import Book
from piecework_metering.statements import subtotals, sums, usage
from piecework_metering.statements.periods import Calendar, Month, Span
from piecework_metering.statements.tables import kept_months, statements
from piecework_metering.tables import charges
from piecework_schemas import wire
from piecework_schemas.money import Money
from piecework_schemas.statements import Facet, Party, StatementSummary, Subtotal, Total, Use

_NOTHING_FRESH = 0

#: Each book's last statement or, where it has none, when its first entry was.
_LAST_STATEMENTS = text(f"""
    WITH {sums.fresh()}
    SELECT asked.owner_id, asked.book, month, number, ends_at, closing_balance,
           CASE WHEN number IS NULL THEN least(
               (SELECT min(starts_at) FROM entry_sums
                WHERE owner_id = asked.owner_id AND book = asked.book),
               (SELECT min(posted_at) FROM fresh_sides
                WHERE owner_id = asked.owner_id AND book = asked.book)
           ) END AS first_at,
           ARRAY(
               SELECT kept.month || ' ' || kept.time_zone FROM kept_months AS kept
               WHERE kept.owner_id = asked.owner_id ORDER BY kept.month
           ) AS earlier_zones
    FROM unnest(CAST(:owner_ids AS text[]), CAST(:books AS text[])) AS asked (owner_id, book)
    LEFT JOIN LATERAL (
        SELECT * FROM statements WHERE owner_id = asked.owner_id AND book = asked.book
        ORDER BY number DESC LIMIT 1
    ) AS last ON true
""")
_TOTALS = text(f"""
    WITH {sums.LAST_STATEMENT}, {sums.fresh()}, {sums.LATE}
    SELECT kind, sum(entries) AS entries, sum(amount) AS amount, sum(late) AS late FROM (
        SELECT kind, entries, amount, 0 AS late FROM entry_sums
        WHERE {sums.IN_SPAN.format(at="starts_at")}
        UNION ALL
        SELECT kind, 1, amount, 0 FROM fresh_sides WHERE {sums.IN_SPAN.format(at="posted_at")}
        UNION ALL
        SELECT kind, 1, amount, 1 FROM late WHERE number = :number
    ) AS parts GROUP BY kind ORDER BY kind
""")


class StatementContents(Struct, frozen=True):
    late_entries: int
    totals: list[Total]
    usage: dict[Facet, list[Use]]
    subtotals: list[Subtotal] = []
    issuer: Party | None = None
    customer: Party | None = None


class _OpenMonth(Struct, frozen=True):
    """The first month of a book that has no statement."""

    month: Month
    span: Span
    opening_balance: int
    calendar: Calendar


async def due(
    connection: AsyncConnection, time_zones: Mapping[str, str], now: datetime
) -> list[Book]:
    """The books that have a month to close. `time_zones` is by owner id."""
    books = [Book(owner_id, name) for owner_id in time_zones for name in usage.FACETS]
    return [
        Book(row.owner_id, row.book)
        for row in await _last_statements(connection, books, _NOTHING_FRESH)
        if _first_open_month(row, time_zones[row.owner_id], now).span.ends_at <= now
    ]


async def close_next(
    connection: AsyncConnection,
    book: Book,
    time_zone: str,
    now: datetime,
    parties: tuple[Party, Party],
) -> StatementSummary | None:
    """Closes the first open month if it is over. Entries not yet summed go on the next one.

    `parties` are the issuer and the book's owner.
    """
    await sums.lock(connection)
    [last] = await _last_statements(connection, [book], _NOTHING_FRESH)
    if (first := _first_open_month(last, time_zone, now)).span.ends_at > now:
        return None
    summary, contents = await _build(connection, first, _NOTHING_FRESH)
    summary.closed_at = now
    await connection.execute(
        insert(statements).values(
            **asdict(summary),
            owner_id=book.owner_id,
            previous_number=summary.number - 1 or None,
            contents=wire.encode(replace(contents, issuer=parties[0], customer=parties[1])),
        )
    )
    return summary


async def read(
    connection: AsyncConnection, book: Book, month: Month | None, time_zone: str, now: datetime
) -> tuple[StatementSummary, StatementContents] | None:
    """A closed month or a draft; by default the present one. `connection` sees one snapshot."""
    await sums.force_custom_plans(connection)
    stored = statements.c
    closed = select(statements).where(
        stored.owner_id == book.owner_id, stored.book == book.name, stored.month == str(month)
    )
    if month and (row := (await connection.execute(closed)).first()):
        return summary_of(row), wire.load(row.contents, StatementContents)
    [last] = await _last_statements(connection, [book], sums.ALL)
    first = _first_open_month(last, time_zone, now)
    present = max(first.month, first.calendar.month_at(now))
    if not first.month <= (month := month or present) <= present:
        return None
    return await _build(connection, await _skip_to(connection, first, month), sums.ALL)


async def keep_present(
    connection: AsyncConnection, owner_id: str, time_zone: str, now: datetime
) -> None:
    """Fixes the end of the current month, before the owner's time zone changes.

    A new account, which has not bought, sold or had a statement, simply uses its new zone.
    """
    has_begun = (
        exists().where(charges.c.payer_number == func.number_of(owner_id))
        | exists().where(charges.c.payee_number == func.number_of(owner_id))
        | exists().where(statements.c.owner_id == owner_id)
    )
    if await connection.scalar(select(has_begun)):
        [last] = await _last_statements(connection, [Book(owner_id, "wallet")], _NOTHING_FRESH)
        month = str(_calendar(last, time_zone).month_at(now))
        kept = insert(kept_months).values(owner_id=owner_id, month=month, time_zone=time_zone)
        await connection.execute(kept.on_conflict_do_nothing())


def summary_of(row: Row[*tuple[Any, ...]]) -> StatementSummary:
    summary = StatementSummary(**{n: getattr(row, n) for n in StatementSummary.__struct_fields__})
    opening, closing = Money(row.opening_balance), Money(row.closing_balance)
    return replace(summary, opening_balance=opening, closing_balance=closing)


def span_of(owner_id: str, summary: StatementSummary) -> Span:
    return Span(
        owner_id=owner_id,
        book=summary.book,
        starts_at=summary.starts_at,
        ends_at=summary.ends_at,
        number=summary.number,
    )


async def _last_statements(
    connection: AsyncConnection, books: list[Book], through: int
) -> list[Row[*tuple[Any, ...]]]:
    owner_ids, names = [book.owner_id for book in books], [book.name for book in books]
    values = {"owner_ids": owner_ids, "books": names, "through": through}
    return list(await connection.execute(_LAST_STATEMENTS, values))


def _calendar(last: Row[*tuple[Any, ...]], time_zone: str) -> Calendar:
    earlier = (each.split() for each in last.earlier_zones)
    return Calendar(time_zone, tuple((Month.parse(month), zone) for month, zone in earlier))


def _first_open_month(last: Row[*tuple[Any, ...]], time_zone: str, now: datetime) -> _OpenMonth:
    calendar = _calendar(last, time_zone)
    month = (
        Month.parse(last.month).following
        if last.number
        else calendar.month_at(min(last.first_at or now, now))
    )
    span = Span(
        owner_id=last.owner_id,
        book=last.book,
        starts_at=last.ends_at or calendar.end(month.previous),
        ends_at=calendar.end(month),
        number=(last.number or 0) + 1,
    )
    return _OpenMonth(month, span, last.closing_balance or 0, calendar)


async def _skip_to(connection: AsyncConnection, first: _OpenMonth, month: Month) -> _OpenMonth:
    """`month` as it will open once the months before it are closed."""
    if month == first.month:
        return first
    starts_at, ends_at = first.calendar.end(month.previous), first.calendar.end(month)
    passed = await _totals(connection, replace(first.span, ends_at=starts_at), sums.ALL)
    number = (first.span.number or 0) + month.since(first.month)
    span = replace(first.span, starts_at=starts_at, ends_at=ends_at, number=number)
    opening_balance = first.opening_balance + sum(int(row.amount) for row in passed)
    return _OpenMonth(month, span, opening_balance, first.calendar)


async def _build(
    connection: AsyncConnection, wanted: _OpenMonth, through: int
) -> tuple[StatementSummary, StatementContents]:
    span = wanted.span
    rows = await _totals(connection, span, through)
    totals = _by_kind(rows)
    uses = {
        by: await usage.in_span(connection, span, by, through) for by in usage.FACETS[span.book]
    }
    summary = StatementSummary(
        **{name: value for name, value in asdict(span).items() if name != "owner_id"},
        month=str(wanted.month),
        time_zone=wanted.calendar.zone_of(wanted.month),
        opening_balance=Money(wanted.opening_balance),
        closing_balance=Money(wanted.opening_balance + sum(total.amount for total in totals)),
        entries=sum(total.entries for total in totals),
        closed_at=None,
    )
    parts = await subtotals.in_span(connection, span, uses["agent"], through)
    return summary, StatementContents(sum(row.late for row in rows), totals, uses, parts)


async def totals_in(connection: AsyncConnection, span: Span) -> list[Total]:
    """The sum of each kind of entry."""
    return _by_kind(await _totals(connection, span, sums.ALL))


def _by_kind(rows: list[Row[*tuple[Any, ...]]]) -> list[Total]:
    return [Total(row.kind, int(row.entries), Money(int(row.amount))) for row in rows]


async def _totals(
    connection: AsyncConnection, span: Span, through: int
) -> list[Row[*tuple[Any, ...]]]:
    return list(await connection.execute(_TOTALS, asdict(span) | {"through": through}))
