"""The usage report: an account's steps by day, key, capability or agent."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import cache
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.ledger import Book
from piecework_metering.statements import sums
from piecework_metering.statements.periods import Days, Span
from piecework_metering.statements.tables import FREE
from piecework_schemas import limits
from piecework_schemas.money import Money
from piecework_schemas.statements import Facet, Use

#: A seller is not shown their customers' keys.
FACETS: dict[str, tuple[Facet, ...]] = {
    "wallet": ("key", "capability", "agent"),
    "earnings": ("capability", "agent"),
}
_OWNER = {"wallet": "payer_number", "earnings": "payee_number"}
_SUBJECT = {"day": "''", "key": "key_id", "capability": "capability_id", "agent": "listing_id"}
_FIGURES = ("steps", "free_steps", "base", "overage", "cut")


@cache
def _query(book: str, facet: Facet) -> TextClause:
    """A statement includes late steps and omits free ones, as it lists only what moved money."""
    subject, totals = _SUBJECT[facet], ", ".join(f"sum({name}) AS {name}" for name in _FIGURES)
    in_span = f"""
        {_OWNER[book]} = number_of(:owner_id) AND charged_at >= :starts_at AND charged_at < :ends_at
    """
    return text(f"""
        WITH {sums.LAST_STATEMENT}, {sums.fresh()}, {sums.LATE},
        uses (at, subject, steps, free_steps, base, overage, cut) AS (
            SELECT starts_at, subject, steps, 0, base, overage, cut FROM usage_sums
            WHERE facet = '{facet}' AND {sums.IN_SPAN.format(at="starts_at")}
            UNION ALL
            SELECT charged_at, {subject}, 1, 0, base, overage, cut FROM fresh_charges
            WHERE {in_span}
            UNION ALL
            SELECT charged_at, {subject}, 0, 1, 0, 0, 0 FROM charges
            WHERE CAST(:number AS bigint) IS NULL AND {FREE} AND {in_span}
            UNION ALL
            SELECT charged_at, {subject}, 1, 0, base, overage, cut FROM charges WHERE id = ANY(
                ARRAY(SELECT reference FROM late WHERE number = :number AND kind IN ('fee', 'cut'))
            )
        ), grouped AS (
            SELECT width_bucket(at, CAST(:bounds AS timestamptz[])) AS bucket, subject, {totals}
            FROM uses GROUP BY 1, 2
        ), largest AS (
            SELECT subject FROM grouped GROUP BY 1
            ORDER BY sum(base + overage) DESC, sum(free_steps) DESC, subject LIMIT :subjects
        )
        SELECT bucket, nullif(largest.subject, '') AS subject, {totals}
        FROM grouped LEFT JOIN largest USING (subject) GROUP BY bucket, largest.subject
        ORDER BY bucket, largest.subject IS NULL, sum(base + overage) DESC, largest.subject
    """)


async def over_days(
    connection: AsyncConnection, book: Book, days: Days, facet: Facet, *, daily: bool
) -> list[Use]:
    """Most expensive first, within each day if `daily`. By day, every day has a row."""
    await sums.force_custom_plans(connection)
    bounds, dates = days.bounds(), days.each()
    span = Span(owner_id=book.owner_id, book=book.name, starts_at=bounds[0], ends_at=bounds[-1])
    if not daily and facet != "day":
        return await in_span(connection, span, facet, sums.ALL)
    rows = await _rows(connection, span, facet, sums.ALL, bounds)
    uses = [_use(dates[bucket - 1], *figures) for bucket, *figures in rows]
    if facet != "day":
        return uses
    by_day = {use.day: use for use in uses}
    return [by_day.get(day) or _use(day, None, 0, 0, 0, 0, 0) for day in dates]


async def in_span(connection: AsyncConnection, span: Span, facet: Facet, through: int) -> list[Use]:
    rows = await _rows(connection, span, facet, through, [])
    return [_use(None, *figures) for _, *figures in rows]


def total(uses: Sequence[Use]) -> Use:
    return _use(None, None, *(sum(getattr(use, name) for use in uses) for name in _FIGURES))


async def _rows(
    connection: AsyncConnection, span: Span, facet: Facet, through: int, bounds: list[datetime]
) -> Iterable[Sequence[Any]]:
    values = asdict(span) | {
        "through": through,
        "bounds": bounds,
        "subjects": limits.USAGE_SUBJECTS,
    }
    return await connection.execute(_query(span.book, facet), values)


def _use(day: date | None, id: str | None, *figures: int) -> Use:
    steps, free_steps, base, overage, cut = map(int, figures)
    return Use(
        day=day,
        id=id,
        steps=steps,
        free_steps=free_steps,
        base=Money(base),
        overage=Money(overage),
        total=Money(base + overage),
        cut=Money(cut),
        earned=Money(base + overage - cut),
    )
