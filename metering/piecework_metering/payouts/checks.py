"""What must hold of payouts."""

from piecework_metering.rules import Checks, Rule

_ENTRIES = (
    "SELECT 'payout', id, owner_id, 'earnings', 'platform', 'paid_out', amount FROM payouts",
    """
    SELECT 'payout_returned', id, 'platform', 'paid_out', owner_id, 'earnings', amount
    FROM payouts WHERE status = 'failed'
    """,
    """
    SELECT 'payout_returned', id, 'platform', 'paid_out', owner_id, 'earnings', amount
    FROM payout_returns
    """,
)

_RULES = (
    Rule(
        "{subject} is {found}, but its items add up to {due}",
        """
        SELECT id, amount, coalesce(total, 0) FROM payouts LEFT JOIN (
            SELECT payout_id AS id, sum(amount) AS total FROM payout_items GROUP BY 1
        ) AS items USING (id) WHERE amount <> coalesce(total, 0)
        """,
    ),
    Rule(
        "{subject} has {found} returned, but its returns come to {due}",
        """
        SELECT id, sum(stored), sum(due) FROM (
            SELECT id, returned AS stored, 0 AS due FROM payouts
            UNION ALL SELECT payout_id, 0, amount FROM payout_returns
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(due)
        """,
    ),
    Rule(
        "the payouts of {subject} count {found} as earned, but the entries they name come to {due}",
        """
        SELECT owner_id, sum(stored), sum(due) FROM (
            SELECT owner_id, earned AS stored, 0 AS due FROM payouts WHERE status <> 'failed'
            UNION ALL
            SELECT CASE WHEN to_book = 'earnings' THEN to_owner ELSE from_owner END, 0,
                   CASE WHEN to_book = 'earnings' THEN entries.amount ELSE -entries.amount END
            FROM payout_items JOIN entries USING (kind, reference)
            WHERE NOT is_released AND 'earnings' IN (from_book, to_book)
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(due)
        """,
    ),
)

CHECKS = Checks(entries=_ENTRIES, rules=_RULES)
