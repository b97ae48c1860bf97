"""What must hold of the sums and of statements. Their chain is held by constraints."""
# ruff: noqa: S608 - only this package's own SQL is spliced

from piecework_metering.rules import Checks, Rule
from piecework_metering.statements import clauses, tables

_RULES = (
    Rule(
        "{subject} is summed as {found}, but its entries add up to {due}",
        f"""
        WITH {clauses.fresh(str(clauses.ALL))}, sides AS (
            SELECT side.*, kind, posted_at FROM (
                SELECT from_owner, from_book, to_owner, to_book, kind,
                       {clauses.quarter("posted_at")} AS posted_at, sum(amount)::bigint AS amount
                FROM entries GROUP BY 1, 2, 3, 4, 5, 6
            ) AS flows, LATERAL (VALUES
                (from_owner, from_book, -amount), (to_owner, to_book, amount)
            ) AS side (owner_id, book, amount)
        )
        SELECT kind || ' in ' || book || ' of ' || owner_id || ' at ' || starts_at,
               sum(summed), sum(posted) FROM (
            SELECT owner_id, starts_at, book, kind, amount AS summed, 0 AS posted FROM entry_sums
            UNION ALL SELECT owner_id, starts_at, book, kind, amount, 0
                FROM ({clauses.entry_sums_of("fresh_sides")}) AS unsummed
            UNION ALL SELECT owner_id, starts_at, book, kind, 0, amount
                FROM ({clauses.entry_sums_of("sides")}) AS recounted
        ) AS parts GROUP BY owner_id, starts_at, book, kind HAVING sum(summed) <> sum(posted)
        """,
    ),
    Rule(
        "usage {subject} is summed as {found}, but its entries add up to {due}",
        f"""
        SELECT 'by ' || facet || ' in ' || book || ' of ' || owner_id || ' at ' || starts_at,
               sum(used), sum(posted) FROM (
            SELECT owner_id, starts_at, book, facet, 0 AS posted,
                   base + overage - CASE WHEN book = 'earnings' THEN cut ELSE 0 END AS used
            FROM usage_sums
            UNION ALL SELECT owner_id, starts_at, book, facet, abs(amount), 0
            FROM entry_sums, unnest(ARRAY['day', 'key', 'capability', 'agent']) AS facet
            WHERE kind IN ('fee', 'cut') AND owner_id <> '{clauses.EVERYONE}'
              AND (book = 'wallet' OR book = 'earnings' AND facet <> 'key')
        ) AS parts GROUP BY owner_id, starts_at, book, facet HAVING sum(used) <> sum(posted)
        """,
    ),
    Rule(
        "statement {subject} moves {found}, but its entries add up to {due}",
        f"""
        SELECT month || ' of ' || book || ' of ' || owner_id, closing_balance - opening_balance, due
        FROM {tables.statements} AS closed, LATERAL (
            SELECT coalesce(sum(amount), 0) AS due FROM (
                SELECT amount FROM entry_sums
                WHERE owner_id = closed.owner_id AND book = closed.book
                  AND starts_at >= closed.starts_at AND starts_at < closed.ends_at
                UNION ALL SELECT CASE WHEN number = closed.number THEN amount ELSE -amount END
                FROM late_entries WHERE owner_id = closed.owner_id AND book = closed.book AND (
                    number = closed.number
                    OR posted_at >= closed.starts_at AND posted_at < closed.ends_at
                )
            ) AS parts
        ) AS recounted WHERE closing_balance - opening_balance <> due
        """,
    ),
)

CHECKS = Checks(rules=_RULES)
