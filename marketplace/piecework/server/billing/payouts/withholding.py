"""Earnings that no payout may take: those of a quarantined listing, of contested tasks, and of
the days that a subscription has yet to run.

None is a book of its own. They are worked out from the charges whenever they are needed, so a
refund lowers them and a release ends them, with no entry in the ledger.
"""
# ruff: noqa: S608 - only this module's own SQL is spliced, and values are always bound

from datetime import datetime

from msgspec import Struct
from sqlalchemy import exists, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.quarantines import quarantines

_IN_FORCE = "quarantine.account_id = :owner AND quarantine.status <> 'released'"
#: The listing's own income, and what the account's other listings have earned by the same work
#: since the quarantine began.
_COVERS = """
    ({income}.listing_id = quarantine.listing_id
     OR {income}.capability_id = ANY(quarantine.capability_ids)
        AND {at} >= quarantine.started_at)
    AND {at} <= coalesce(quarantine.frozen_until, 'infinity')
"""
#: For each quarantine, how far the payouts before it had come, and how much they had left unpaid.
_PAID_BEFORE = f"""
    SELECT quarantine.*, coalesce(paid.earned_until, '-infinity') AS paid_until,
           coalesce(paid.carried, 0) + coalesce((
               SELECT sum(amount) FROM payout_returns
               WHERE owner_id = :owner AND returned_at > paid.last_at AND payout_id = ANY(paid.ids)
           ), 0) AS carried
    FROM quarantines AS quarantine, LATERAL (
        SELECT max(earned_until) AS earned_until, sum(earned - amount) AS carried,
               max(created_at) AS last_at, array_agg(id) AS ids
        FROM payouts
        WHERE owner_id = :owner AND status <> 'failed' AND created_at <= quarantine.started_at
    ) AS paid
    WHERE {_IN_FORCE}
"""
#: The seller's share of each charge and subscription period, less refunds and checkers' fees.
_INCOME = """
    SELECT listing_id, capability_id, charged_at AS at, base + overage - cut - coalesce((
        SELECT sum(amount - cut) FROM refunds WHERE charge_id = charges.id
    ), 0) AS amount
    FROM charges WHERE payee_number = number_of(:owner)
    UNION ALL
    SELECT listing_id, NULL, posted_at, entries.amount - coalesce((
        SELECT sum(amount - cut) FROM period_refunds WHERE period_id = periods.id
    ), 0)
    FROM entries JOIN periods ON periods.id = reference JOIN plans ON plans.id = plan_id
    WHERE to_owner = :owner AND kind = 'subscription_fee'
    UNION ALL
    SELECT listing_id, NULL, posted_at, -entries.amount
    FROM entries JOIN checker_fees ON checker_fees.id = reference
    WHERE from_owner = :owner AND kind = 'checker_cost'
"""
#: Income that two quarantines cover counts for the earlier one.
_FROZEN = text(f"""
    WITH in_force AS MATERIALIZED ({_PAID_BEFORE})
    SELECT id, coalesce(sum(amount) FILTER (WHERE at > paid_until AND at > :until), 0),
           coalesce(sum(amount) FILTER (WHERE at > paid_until AND at <= :until), 0)
           + least(greatest(carried, 0), coalesce(sum(amount) FILTER (WHERE at <= paid_until), 0))
    FROM ({_INCOME}) AS income, LATERAL (
        SELECT id, paid_until, carried FROM in_force AS quarantine
        WHERE {_COVERS.format(income="income", at="income.at")} ORDER BY id LIMIT 1
    ) AS covering
    GROUP BY id, carried
""")
#: The seller's share of tasks with an open contest, less refunds, once it has waited. A task's
#: charges are found by their payer and time, as no index leads from a task to them.
_CONTESTED = text(f"""
    SELECT coalesce(sum(base + overage - cut - coalesce(refund.refunded, 0)), 0)
    FROM contests JOIN tasks ON tasks.id = contests.task_id, LATERAL (
        SELECT * FROM charges
        WHERE payer_number = number_of(tasks.account_id) AND hold_id = tasks.id
          AND payee_id = :owner
          AND charged_at BETWEEN tasks.created_at - interval '1 minute'
                             AND tasks.finished_at + interval '1 minute'
          AND charged_at <= :until OFFSET 0
    ) AS charge, LATERAL (
        SELECT sum(amount - cut) AS refunded FROM refunds WHERE charge_id = charge.id
    ) AS refund
    WHERE contests.status = 'open' AND NOT EXISTS (
        SELECT FROM quarantines AS quarantine
        WHERE {_IN_FORCE} AND {_COVERS.format(income="charge", at="charge.charged_at")}
    )
""")
#: The seller's share of the time that is left of each running month, once its fee has waited.
_UNEARNED = text(f"""
    SELECT coalesce(sum(least(
        ceil(entries.amount * extract(epoch FROM ends_at - CAST(:now AS timestamptz))
             / extract(epoch FROM ends_at - starts_at)),
        entries.amount - coalesce((
            SELECT sum(amount - cut) FROM period_refunds WHERE period_id = periods.id
        ), 0)
    )), 0)
    FROM entries JOIN periods ON periods.id = reference
    JOIN subscriptions AS month ON month.id = subscription_id AND month.period_id = periods.id
    WHERE to_owner = :owner AND to_book = 'earnings' AND kind = 'subscription_fee'
      AND posted_at BETWEEN CAST(:now AS timestamptz) - interval '32 days' AND :until
      AND ends_at > :now AND month.status <> 'ended' AND NOT EXISTS (
        SELECT FROM quarantines AS quarantine
        WHERE {_IN_FORCE} AND quarantine.listing_id = month.listing_id
          AND posted_at <= coalesce(quarantine.frozen_until, 'infinity')
    )
""")


class Frozen(Struct, frozen=True):
    """Frozen earnings, by whether they are still in their waiting period."""

    waiting: int = 0
    waited: int = 0

    @property
    def total(self) -> int:
        return self.waiting + self.waited


async def frozen_by_quarantine(
    connection: AsyncConnection, owner_id: str, until: datetime
) -> dict[str, Frozen]:
    """Income after `until` is still waiting. A seller with no quarantine costs one look-up."""
    if not await is_frozen(connection, owner_id):
        return {}
    rows = await connection.execute(_FROZEN, {"owner": owner_id, "until": until})
    return {id: Frozen(max(0, int(waiting)), max(0, int(waited))) for id, waiting, waited in rows}


async def frozen(connection: AsyncConnection, owner_id: str, until: datetime) -> Frozen:
    parts = (await frozen_by_quarantine(connection, owner_id, until)).values()
    return Frozen(sum(part.waiting for part in parts), sum(part.waited for part in parts))


async def is_frozen(
    connection: AsyncConnection, owner_id: str, since: datetime | None = None
) -> bool:
    """Whether the seller has a quarantine that is not released, and began no earlier than this."""
    row = quarantines.c
    found = exists().where(row.account_id == owner_id, row.status != "released")
    return bool(
        await connection.scalar(select(found.where(row.started_at >= since) if since else found))
    )


async def contested(connection: AsyncConnection, owner_id: str, until: datetime) -> int:
    """It is withheld because it could not be recovered if its contest were upheld."""
    return int(await connection.scalar(_CONTESTED, {"owner": owner_id, "until": until}) or 0)


async def refundable(
    connection: AsyncConnection, owner_id: str, until: datetime, now: datetime
) -> int:
    """What is contested, and what a subscriber gets back if the seller stops serving.

    An operator who lets no income wait pays for a month at its start.
    """
    given = {"owner": owner_id, "until": until, "now": now}
    unearned = int(await connection.scalar(_UNEARNED, given) or 0) if until < now else 0
    return unearned + await contested(connection, owner_id, until)


async def withheld(
    connection: AsyncConnection, owner_id: str, until: datetime, now: datetime
) -> int:
    """All that has waited and must still not be paid."""
    waited = (await frozen(connection, owner_id, until)).waited
    return waited + await refundable(connection, owner_id, until, now)
