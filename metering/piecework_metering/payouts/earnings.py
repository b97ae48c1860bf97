"""A seller's earnings: which are still waiting, which are payable, and which a payout took.

Income is payable after the waiting period. A refund waits as long as the fee that it returns does.
A returned payout counts at once, since its money has already waited.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from datetime import datetime

from msgspec import Struct
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements.lines import plan_of
from piecework_metering.statements.sums import ALL, force_custom_plans, fresh, quarter
from piecework_schemas.money import Money
from piecework_schemas.payouts import PayoutItem

_IS_UNSETTLED = """
    NOT EXISTS (
        SELECT FROM payout_items AS item
        WHERE item.reference = movement.reference AND item.kind = movement.kind AND NOT is_released
    )
"""
_OTHER_KINDS = "kind NOT IN ('payout', 'payout_returned')"
_FEES = """
    SELECT 'fee' AS kind, id AS reference, base + overage - cut AS amount, charged_at AS posted_at
    FROM charges WHERE payee_number = number_of(:owner) AND base + overage > cut
"""
#: A checker's cost comes out of a fee, so it waits as long as the fee does.
_OTHER_INCOME = f"""
    SELECT kind, reference, CASE WHEN kind = 'checker_cost' THEN -amount ELSE amount END AS amount,
           posted_at
    FROM entries WHERE {_OTHER_KINDS} AND (
        to_owner = :owner AND to_book = 'earnings' OR from_owner = :owner AND kind = 'checker_cost'
    )
"""
#: Whether the entry `debit` refunds a fee that is still waiting.
_REFUNDS_WAITING_FEE = f"""
    debit.posted_at > :until AND EXISTS (
        SELECT FROM (
            SELECT 'fee' AS kind, charges.id AS reference, charged_at AS posted_at
            FROM refunds JOIN charges ON charges.id = charge_id
            WHERE debit.kind = 'refund_fee' AND refunds.id = debit.reference
            UNION ALL
            SELECT kind, reference, posted_at
            FROM period_refunds JOIN entries ON reference = period_id
            WHERE debit.kind = 'subscription_refund_fee' AND period_refunds.id = debit.reference
              AND kind = 'subscription_fee' AND {_OTHER_KINDS}
        ) AS movement
        WHERE posted_at > :until AND {_IS_UNSETTLED}
    )
"""
_DEBITS = f"""
    SELECT kind, reference, -amount AS amount, posted_at FROM entries AS debit
    WHERE from_owner = :owner AND from_book = 'earnings' AND {_OTHER_KINDS}
      AND kind <> 'checker_cost'
"""
_WITHOUT_WAITING = f"""
    {_DEBITS} AND NOT ({_REFUNDS_WAITING_FEE})
    UNION ALL
    SELECT 'payout_returned', id, amount, returned_at FROM payout_returns WHERE owner_id = :owner
"""

# No payout can include a fee from this time on, so those fees are read from the rollups.
_SUMMED_FROM = f"""
    SELECT {quarter("greatest(CAST(:until AS timestamptz), max(earned_until))")}
           + interval '15 minutes'
    FROM payouts WHERE owner_id = :owner
"""
# One statement, so that the tally, the sums and the entries are of the same moment.
_BALANCE = text(f"""
    WITH {fresh(str(ALL))}, boundary (at) AS ({_SUMMED_FROM}), unsettled AS (
        SELECT amount, posted_at FROM (
            {_FEES} AND charged_at < (SELECT at FROM boundary) UNION ALL {_OTHER_INCOME}
        ) AS movement
        WHERE posted_at > :until AND {_IS_UNSETTLED}
        UNION ALL
        SELECT amount, NULL FROM ({_DEBITS} AND {_REFUNDS_WAITING_FEE}) AS movement
        WHERE {_IS_UNSETTLED}
        UNION ALL
        SELECT amount, NULL FROM entry_sums
        WHERE owner_id = :owner AND book = 'earnings' AND kind = 'fee'
          AND starts_at >= (SELECT at FROM boundary)
        UNION ALL
        SELECT base + overage - cut, NULL FROM fresh_charges
        WHERE payee_id = :owner AND charged_at >= (SELECT at FROM boundary)
        UNION ALL (
            SELECT 0, posted_at FROM ({_FEES}) AS fee
            WHERE posted_at >= (SELECT at FROM boundary) ORDER BY posted_at LIMIT 1
        )
    )
    SELECT (SELECT sum(amount) FROM tallies WHERE owner_id = :owner AND book = 'earnings'),
           sum(amount),
           (SELECT sum(amount) FROM payouts WHERE owner_id = :owner AND status = 'pending'),
           min(posted_at)
    FROM unsettled
""")
_CLAIM = text(f"""
    WITH claimed AS (
        INSERT INTO payout_items (payout_id, position, kind, reference, amount, posted_at)
        SELECT :payout, CAST(:after AS bigint) + row_number() OVER (ORDER BY posted_at, reference),
               kind, reference, amount, posted_at
        FROM (
            {_FEES} AND charged_at <= :until
                AND charged_at > coalesce(CAST(:since AS timestamptz), '-infinity')
            UNION ALL {_OTHER_INCOME} AND posted_at <= :until
            UNION ALL {_WITHOUT_WAITING}
        ) AS movement
        WHERE {_IS_UNSETTLED}
        RETURNING amount
    )
    SELECT count(*), coalesce(sum(amount), 0) FROM claimed
""")
_EARLIER_PAYOUTS = text("""
    SELECT coalesce(sum(earned - amount), 0), max(earned_until) FROM payouts
    WHERE owner_id = :owner AND status <> 'failed'
""")
_OWED = text("""
    SELECT owner_id FROM tallies WHERE book = 'earnings' GROUP BY 1 HAVING sum(amount) > 0
""")
_LINES = text(f"""
    SELECT item.kind, item.reference, item.amount, item.posted_at,
           charges.hold_id AS task_id, charges.capability_id AS capability,
           coalesce(charges.listing_id, plan.listing_id) AS agent, plan.name AS plan
    FROM payout_items AS item {plan_of("item")}
    LEFT JOIN refunds ON item.kind = 'refund_fee' AND refunds.id = item.reference
    LEFT JOIN charges
        ON charges.id = CASE WHEN item.kind = 'fee' THEN item.reference ELSE refunds.charge_id END
    WHERE payout_id = :payout AND position >= :start AND position < :stop
    ORDER BY position
""")


class EarningsBalance(Struct, frozen=True):
    total: int
    waiting: int
    under_way: int
    oldest_waiting: datetime | None
    #: Kept out of payouts by a quarantine, and no part of `waiting`.
    frozen: int = 0

    @property
    def payable(self) -> int:
        return self.total - self.waiting - self.frozen


class ClaimedEarnings(Struct, frozen=True):
    """What a payout may pay: what earlier ones carried over, and its own items."""

    carried_in: int
    earned: int
    items: int

    @property
    def payable(self) -> int:
        return self.carried_in + self.earned


async def balance_of(
    connection: AsyncConnection, owner_id: str, until: datetime
) -> EarningsBalance:
    """Income after `until` counts as waiting. The connection must be in a transaction."""
    await force_custom_plans(connection)
    found = await connection.execute(_BALANCE, {"owner": owner_id, "until": until})
    total, waiting, under_way, oldest = found.one()
    return EarningsBalance(int(total or 0), int(waiting or 0), int(under_way or 0), oldest)


async def sellers_owed(connection: AsyncConnection) -> list[str]:
    """Everyone who has earnings."""
    return list(await connection.scalars(_OWED))


async def claim(
    connection: AsyncConnection, payout_id: str, owner_id: str, until: datetime
) -> ClaimedEarnings:
    """Makes everything payable an item of the payout. The caller holds the seller's lock.

    Fees are first read only since the last payout. The seller's whole history is read only if the
    result differs from the balance, which happens when a charge was committed late.
    """
    await force_custom_plans(connection)
    carried, last_until = (await connection.execute(_EARLIER_PAYOUTS, {"owner": owner_id})).one()
    claimed = ClaimedEarnings(int(carried), 0, 0)
    for since in (last_until, None):
        given = {"payout": payout_id, "owner": owner_id, "since": since, "until": until}
        items, amount = (await connection.execute(_CLAIM, given | {"after": claimed.items})).one()
        claimed = ClaimedEarnings(
            claimed.carried_in, claimed.earned + int(amount), claimed.items + items
        )
        if not since or claimed.payable == (await balance_of(connection, owner_id, until)).payable:
            break
    return claimed


async def payout_lines(
    connection: AsyncConnection, payout_id: str, start: int, stop: int
) -> list[PayoutItem]:
    """A slice of a payout's items. The amount carried in is first, and that carried over last.

    `agent` is a listing's id, which the caller replaces with its name.
    """
    rows = await connection.execute(_LINES, {"payout": payout_id, "start": start, "stop": stop})
    return [PayoutItem(**{**row, "amount": Money(row["amount"])}) for row in rows.mappings()]
