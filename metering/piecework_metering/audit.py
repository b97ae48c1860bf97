"""Recomputes the books from their entries, inside PostgreSQL, and names each difference."""

from collections.abc import Sequence

from msgspec import Struct
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_schemas.accounts import Audit
from piecework_schemas.money import Money

_PROBLEMS_PER_RULE = 20


class Rule(Struct, frozen=True):
    """A query whose rows are differences: a subject, the amount found, and the amount due."""

    complaint: str
    query: str


_RULES = (
    Rule(
        "{subject} stands at {found}, but its entries add up to {due}",
        """
        SELECT book || ' of ' || owner_id, sum(stored), sum(posted) FROM (
            SELECT owner_id, 'wallet' AS book, balance AS stored, 0 AS posted FROM wallets
            UNION ALL SELECT owner_id, book, amount, 0 FROM tallies
            UNION ALL SELECT from_owner, from_book, 0, -amount FROM entries
            UNION ALL SELECT to_owner, to_book, 0, amount FROM entries
        ) AS sides GROUP BY owner_id, book HAVING sum(stored) <> sum(posted)
        """,
    ),
    Rule(
        "wallet of {subject} has {found} held, but its open holds come to {due}",
        """
        SELECT owner_id, sum(stored), sum(open) FROM (
            SELECT owner_id, held AS stored, 0 AS open FROM wallets
            UNION ALL SELECT owner_id, 0, amount - spent FROM holds WHERE released_at IS NULL
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(open)
        """,
    ),
    Rule(
        "hold {subject} has {found} spent, but its charges come to {due}",
        """
        SELECT id, sum(stored), sum(charged) FROM (
            SELECT id, owner_id, spent AS stored, 0 AS charged FROM holds
            UNION ALL SELECT hold_id, payer_id, 0, base + overage FROM charges
        ) AS sides GROUP BY id, owner_id HAVING sum(stored) <> sum(charged)
        """,
    ),
    Rule(
        "{subject} was posted as {found}, but should be {due}",
        """
        SELECT kind || ' ' || reference || ' to ' || to_owner, sum(posted), sum(due) FROM (
            SELECT kind, reference, from_owner, from_book, to_owner, to_book,
                   amount AS posted, 0 AS due FROM entries
            UNION ALL SELECT 'credit', id, 'platform', 'granted', owner_id, 'wallet', 0, amount
                FROM credits
            UNION ALL SELECT 'fee', id, payer_id, 'wallet', payee_id, 'earnings', 0,
                base + overage - div((base + overage)::numeric * take_basis_points, 10000)::bigint
                FROM charges
            UNION ALL SELECT 'cut', id, payer_id, 'wallet', 'platform', 'revenue', 0, cut
                FROM charges
        ) AS sides GROUP BY reference, kind, from_owner, from_book, to_owner, to_book
        HAVING sum(posted) <> sum(due)
        """,
    ),
)

_TOTALS = """
    SELECT (SELECT sum(amount) FROM tallies WHERE book = 'revenue') AS platform,
           (SELECT sum(held) FROM wallets) AS held,
           (SELECT -sum(amount) FROM tallies WHERE book = 'granted') AS credited,
           (SELECT sum(balance) FROM wallets) AS wallets,
           (SELECT sum(amount) FROM tallies WHERE book = 'earnings') AS earnings
"""


async def audit(connection: AsyncConnection, more_rules: Sequence[Rule] = ()) -> Audit:
    """Check the books. To run beside live traffic, `connection` must see one snapshot."""
    problems = [
        problem for rule in (*_RULES, *more_rules) for problem in await _broken(connection, rule)
    ]
    totals = (await connection.execute(text(_TOTALS))).mappings().one()
    amounts = {name: Money(int(amount or 0)) for name, amount in totals.items()}
    return Audit(ok=not problems, problems=problems, **amounts)


async def _broken(connection: AsyncConnection, rule: Rule) -> list[str]:
    rows = await connection.execute(text(f"{rule.query} LIMIT {_PROBLEMS_PER_RULE}"))
    return [
        rule.complaint.format(subject=subject, found=Money(int(found)), due=Money(int(due)))
        for subject, found, due in rows
    ]
