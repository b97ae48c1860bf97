"""The usage report by label: what was spent under each value of one key of `metadata`.

Each charge, refund and compensation counts on the day of its own ledger entry, as on a statement.
The report reads only the books and the labels, so it stays the same when tasks' data expires.
"""
# ruff: noqa: S608 - only this module's own SQL is spliced, and values are always bound

from typing import Any

from sqlalchemy import Row, text

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.context import BillingContext
from piecework.server.billing.statements.queries import DateFilter
from piecework.server.db.database import PLAN_BY_HASH
from piecework.server.db.pagination import cursor_at, key_in
from piecework_metering.statements import sums
from piecework_schemas import limits, wire
from piecework_schemas.labels import LabelUsage, LabelUsageQuery, LabelUse
from piecework_schemas.money import Money

_GIVEN_BACK = """
    to_owner = :owner AND to_book = 'wallet' AND posted_at >= :starts_at AND posted_at < :ends_at
"""
_FIGURES = "steps, charged, refunded, compensation"
_SUMS = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in _FIGURES.split(", "))
#: The total, then what has no label, then a page of values.
_REPORT = f"""
    WITH moved (task_id, {_FIGURES}) AS (
        SELECT hold_id, 1, base + overage, 0, 0 FROM charges
        WHERE payer_number = number_of(:owner)
          AND charged_at >= :starts_at AND charged_at < :ends_at
        UNION ALL
        SELECT hold_id, 0, 0, entries.amount, 0 FROM entries JOIN refunds ON refunds.id = reference
        WHERE kind IN ('refund_fee', 'refund_cut') AND {_GIVEN_BACK}
        UNION ALL
        SELECT hold_id, 0, 0, 0, entries.amount
        FROM entries JOIN compensations ON compensations.id = reference
        WHERE kind = 'compensation' AND {_GIVEN_BACK}
    ), by_value AS (
        SELECT value, {_SUMS} FROM moved LEFT JOIN task_labels AS label
            ON label.task_id = moved.task_id AND account_id = :owner AND key = :key
        WHERE CAST(:value AS text) IS NULL OR value = :value
        GROUP BY value
    )
    SELECT 0 AS place, NULL AS value, {_SUMS} FROM by_value
    UNION ALL
    SELECT 1, NULL, {_SUMS} FROM by_value WHERE value IS NULL
    UNION ALL (
        SELECT 1 + row_number() OVER (ORDER BY {{order}}), value, {_FIGURES} FROM by_value
        WHERE value IS NOT NULL AND (CAST(:after AS text) IS NULL OR value > :after)
        ORDER BY 1 LIMIT :limit
    )
    ORDER BY place
"""
_BY_VALUE = text(_REPORT.format(order="value"))
_HIGHEST_FIRST = text(_REPORT.format(order="charged - refunded - compensation DESC, value"))
#: One step along the index for each key, in place of reading every label.
_KEYS = text("""
    WITH RECURSIVE found (key) AS (
        SELECT min(key) FROM task_labels WHERE account_id = :owner
        UNION ALL
        SELECT (SELECT min(key) FROM task_labels WHERE account_id = :owner AND key > found.key)
        FROM found WHERE key IS NOT NULL
    )
    SELECT key FROM found WHERE key IS NOT NULL LIMIT :limit
""")


class LabelReports:
    def __init__(self, context: BillingContext, heavy_jobs: HeavyJobs) -> None:
        self._context = context
        self._heavy_jobs = heavy_jobs

    async def usage(
        self,
        caller: Caller,
        when: DateFilter,
        key: str | None,
        *,
        value: str | None = None,
        cursor: str | None = None,
        top: int | None = None,
    ) -> LabelUsage:
        """A page in the order of the values. With `top`, only so many, the highest first."""
        caller.require("read")
        asked = wire.convert({"key": key or "", "value": value}, LabelUsageQuery)
        days = when.days(caller.time_zone, self._context.clock.now())
        starts_at, *_, ends_at = days.bounds()
        limit = top or limits.LABEL_VALUES_PER_PAGE
        given = {"owner": caller.account_id, "key": asked.key, "value": asked.value}
        given |= {"after": key_in(cursor) if cursor else None}
        bounds = {"starts_at": starts_at, "ends_at": ends_at, "limit": limit + 1}
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, self._context.database.snapshot() as connection:
            await sums.force_custom_plans(connection)
            await connection.execute(PLAN_BY_HASH)
            rows = await connection.execute(_HIGHEST_FIRST if top else _BY_VALUE, given | bounds)
        total, unlabelled, *uses = map(_use, rows)
        return LabelUsage(
            key=asked.key,
            currency=self._context.settings.currency,
            time_zone=days.time_zone,
            first_day=days.first,
            last_day=days.last,
            total=total,
            unlabelled=unlabelled,
            items=uses[:limit],
            next=cursor_at(uses[limit - 1].value or "") if uses[limit:] else None,
        )

    async def keys(self, caller: Caller, limit: int) -> list[str]:
        """Some of the keys that the account's tasks have in their `metadata`."""
        caller.require("read")
        async with self._context.database.connection() as connection:
            given = {"owner": caller.account_id, "limit": limit}
            return list(await connection.scalars(_KEYS, given))


def _use(row: Row[*tuple[Any, ...]]) -> LabelUse:
    charged, refunded, compensation = int(row.charged), int(row.refunded), int(row.compensation)
    return LabelUse(
        value=row.value,
        steps=int(row.steps),
        charged=Money(charged),
        refunded=Money(refunded),
        compensation=Money(compensation),
        net=Money(charged - refunded - compensation),
    )
