"""What must hold of top-ups, and of their refunds, disputes and fees."""

from piecework_metering.rules import Checks, Rule

_ENTRIES = (
    """
    SELECT 'topup', id, 'platform', 'cards', owner_id, 'wallet', amount
    FROM topups WHERE status = 'paid'
    """,
    """
    SELECT 'topup_refund', refund.id, owner_id, 'wallet', 'platform', 'cards', refund.amount
    FROM card_refunds AS refund JOIN topups ON topups.id = topup_id
    """,
    """
    SELECT 'topup_refund_failed', refund.id, 'platform', 'cards', owner_id, 'wallet', refund.amount
    FROM card_refunds AS refund JOIN topups ON topups.id = topup_id WHERE refund.status = 'failed'
    """,
    """
    SELECT kind, moved.id, owner_id, 'wallet', 'platform', 'cards', moved.amount
    FROM card_movements AS moved JOIN topups ON topups.id = topup_id WHERE kind = 'dispute'
    """,
    """
    SELECT kind, moved.id, 'platform', 'cards', owner_id, 'wallet', moved.amount
    FROM card_movements AS moved JOIN topups ON topups.id = topup_id WHERE kind = 'dispute_won'
    """,
    """
    SELECT kind, id, 'platform', 'costs', 'platform', 'cards', amount
    FROM card_movements WHERE kind = 'stripe_fee'
    """,
    """
    SELECT kind, id, 'platform', 'cards', 'platform', 'costs', amount
    FROM card_movements WHERE kind = 'stripe_fee_returned'
    """,
)

_RULES = (
    Rule(
        "top-up {subject} was never paid, but has {found} in refunds, disputes or fees",
        """
        SELECT topup_id, sum(parts.amount), 0 FROM (
            SELECT topup_id, amount FROM card_refunds
            UNION ALL SELECT topup_id, amount FROM card_movements
        ) AS parts JOIN topups ON topups.id = topup_id WHERE status <> 'paid' GROUP BY 1
        """,
    ),
)

CHECKS = Checks(entries=_ENTRIES, rules=_RULES)
