"""The audit: recomputes the books inside PostgreSQL and reports each broken invariant."""

from collections.abc import Sequence

from msgspec.structs import asdict
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.invariants import FEATURES, AuditRule
from piecework_metering.seals import BEGINNING, Start
from piecework_metering.statements.sums import force_custom_plans
from piecework_schemas.accounts import Audit
from piecework_schemas.money import Money

_PROBLEMS_PER_RULE = 20
#: For each sort or hash table. Beyond it PostgreSQL uses the disk, however large the books are.
_WORK_MEMORY = "32MB"

_POSTED_AS_DUE = """
    SELECT kind || ' ' || reference || ' to ' || to_owner, sum(posted), sum(due) FROM (
        SELECT kind, reference, from_owner, from_book, to_owner, to_book,
               amount AS posted, 0 AS due FROM entries
        UNION ALL SELECT kind, reference, from_owner, from_book, to_owner, to_book, 0, amount
        FROM ({called_for})
            AS due (kind, reference, from_owner, from_book, to_owner, to_book, amount)
    ) AS sides GROUP BY reference, kind, from_owner, from_book, to_owner, to_book
    HAVING sum(posted) <> sum(due)
"""

_TOTALS = """
    SELECT (SELECT sum(amount) FROM tallies WHERE book = 'revenue') AS platform,
           (SELECT sum(held) FROM wallets) AS held,
           (SELECT -sum(amount) FROM tallies WHERE book = 'granted') AS credited,
           (SELECT sum(balance) FROM wallets) AS wallets,
           (SELECT sum(amount) FROM tallies WHERE book = 'earnings') AS earnings,
           (SELECT -sum(amount) FROM tallies WHERE book IN ('cards', 'costs')) AS topped_up,
           (SELECT sum(amount) FROM tallies WHERE book = 'paid_out') AS paid_out
"""


async def audit(
    connection: AsyncConnection, more_rules: Sequence[AuditRule] = (), start: Start = BEGINNING
) -> Audit:
    """Check the books. To run beside live traffic, `connection` must see one snapshot."""
    # A query plan that was cached while the tables were small would be very slow now.
    await force_custom_plans(connection)
    await connection.exec_driver_sql(f"SET LOCAL work_mem = '{_WORK_MEMORY}'")
    rules = (*(rule for part in FEATURES for rule in part.rules), *more_rules)
    problems = [problem for rule in rules for problem in await _broken(connection, rule, start)]
    # With a group for each entry, sorting is quicker than a hash table that spills to disk.
    await connection.exec_driver_sql("SET LOCAL enable_hashagg = off")
    problems += await _broken(connection, _entries_rule(), start)
    totals = (await connection.execute(text(_TOTALS))).mappings().one()
    amounts = {name: Money(int(amount or 0)) for name, amount in totals.items()}
    sealed_until = start.ends_at if start.through else None
    return Audit(ok=not problems, problems=problems, sealed_until=sealed_until, **amounts)


def _entries_rule() -> AuditRule:
    called_for = " UNION ALL ".join(f"({query})" for part in FEATURES for query in part.entries)
    return AuditRule(
        "{subject} was posted as {found}, but should be {due}",
        _POSTED_AS_DUE.format(called_for=called_for),
    )


async def _broken(connection: AsyncConnection, rule: AuditRule, start: Start) -> list[str]:
    rows = await connection.execute(text(f"{rule.query} LIMIT {_PROBLEMS_PER_RULE}"), asdict(start))
    return [
        rule.message.format(subject=subject, found=Money(int(found)), due=Money(int(due)))
        for subject, found, due in rows
    ]
