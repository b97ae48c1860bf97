"""The ids of the notes that are most like a query, best first.

One keeper has few enough notes on one customer to compare them all, exactly and with no index.
"""

from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.store.tables.memory import notes
from piecework.server.tasks.memory.terms import terms_of
from piecework.server.tasks.memory.vectors import Vector
from piecework_schemas import limits

# A term counts for more the fewer notes hold it. `strip` unpacks each note's terms only once, and
# the way through `text` quotes a term, so that none is read as an operator.
_BY_WORDS = text("""
    WITH asked AS MATERIALIZED (
        SELECT lexeme, array_to_tsvector(ARRAY[lexeme])::text::tsquery AS term
        FROM unnest(
            to_tsvector('english', :words) || array_to_tsvector(string_to_array(:grams, ' '))
        )
    ), kept AS MATERIALIZED (
        SELECT id, strip(terms) AS terms FROM notes
        WHERE customer_id = :customer_id AND keeper = :keeper
          AND (space IS NULL OR space IS DISTINCT FROM :space)
    ), hits AS (
        SELECT id, count(*) OVER (PARTITION BY lexeme) AS holders
        FROM kept JOIN asked ON terms @@ term
    )
    SELECT id FROM hits GROUP BY id ORDER BY sum(1000000 / holders) DESC, id DESC LIMIT :count
""")
_BY_MEANING = text("""
    SELECT id FROM notes WHERE customer_id = :customer_id AND keeper = :keeper AND space = :space
    ORDER BY embedding::vector <#> (SELECT CAST(:values AS real[])::vector), id DESC LIMIT :count
""")


class Shelf(NamedTuple):
    """One keeper's notes on one customer. No recall reaches beyond one shelf."""

    customer_id: str
    keeper: str

    def holds(self) -> ColumnElement[bool]:
        return and_(notes.c.customer_id == self.customer_id, notes.c.keeper == self.keeper)


async def by_words(
    connection: AsyncConnection, shelf: Shelf, query: str, count: int, *, outside: str | None
) -> list[str]:
    """Leaves out the notes that are embedded in the space `outside`."""
    asked = terms_of(query, limits.SEARCH_CHARS)._asdict() | {"space": outside, "count": count}
    return list(await connection.scalars(_BY_WORDS, shelf._asdict() | asked))


async def by_meaning(
    connection: AsyncConnection, shelf: Shelf, vector: Vector, count: int
) -> list[str]:
    asked = vector._asdict() | {"count": count}
    return list(await connection.scalars(_BY_MEANING, shelf._asdict() | asked))
