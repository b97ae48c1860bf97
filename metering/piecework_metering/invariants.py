"""The invariants that the audit checks, as SQL, feature by feature.

A rule that would read every charge takes the fields of a `seals.Start` as its parameters.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from msgspec import Struct

from piecework_metering import seals
from piecework_metering.statements import sums, tables


class AuditRule(Struct, frozen=True):
    """A query that returns a row for each violation: subject, amount found and amount due."""

    message: str
    query: str


class FeatureChecks(Struct, frozen=True, kw_only=True):
    #: Queries for the entries that the feature's records require: kind, reference, from_owner,
    #: from_book, to_owner, to_book and amount. Any other entry is a violation.
    entries: tuple[str, ...] = ()
    rules: tuple[AuditRule, ...] = ()


_WALLET_ENTRIES = (
    "SELECT 'credit', id, 'platform', 'granted', owner_id, 'wallet', amount FROM credits",
    "SELECT 'debit', id, owner_id, 'wallet', 'platform', 'granted', amount FROM debits",
    "SELECT 'forfeit', id, owner_id, book, 'platform', 'revenue', amount FROM forfeits",
    """
    SELECT 'compensation', id, 'platform', 'revenue', owner_id, 'wallet', amount FROM compensations
    """,
)


#: What all charges come to: the sealed sums, and the charges since.
_CHARGED = f"""(
    SELECT owner_id, book, kind, amount FROM sealed_sums WHERE through <= :through
    UNION ALL {seals.sums_of("entry_id > :through")}
) AS charged"""

_WALLET_RULES = (
    AuditRule(
        "{subject} stands at {found}, but its entries add up to {due}",
        f"""
        SELECT book || ' of ' || owner_id, sum(stored), sum(posted) FROM (
            SELECT owner_id, 'wallet' AS book, balance AS stored, 0 AS posted FROM wallets
            UNION ALL SELECT owner_id, book, amount, 0 FROM tallies
            UNION ALL SELECT from_owner, from_book, 0, -amount FROM entries
            UNION ALL SELECT to_owner, to_book, 0, amount FROM entries
            UNION ALL SELECT owner_id, book, 0, amount FROM {_CHARGED} WHERE book <> 'waiver'
        ) AS sides GROUP BY owner_id, book HAVING sum(stored) <> sum(posted)
        """,
    ),
    AuditRule(
        "wallet of {subject} has {found} held, but its open holds come to {due}",
        """
        SELECT owner_id, sum(stored), sum(open) FROM (
            SELECT owner_id, held AS stored, 0 AS open FROM wallets
            UNION ALL SELECT owner_id, 0, amount - spent FROM holds WHERE released_at IS NULL
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(open)
        """,
    ),
    AuditRule(
        "hold {subject} has {found} spent, but its charges come to {due}",
        """
        SELECT holds.id, spent, coalesce(sum(base + overage), 0) FROM holds
        LEFT JOIN charges ON hold_id = holds.id AND payer_id = owner_id AND entry_id > :through
        WHERE holds.id >= :first_hold_id
        GROUP BY holds.id HAVING spent <> coalesce(sum(base + overage), 0)
        """,
    ),
    AuditRule(
        "cut {subject} was posted as {found}, but should be {due}",
        """
        SELECT id, cut, due
        FROM charge_rows, div((base + overage)::numeric * take_basis_points, 10000) AS due
        WHERE entry_id > :through AND cut <> due
        """,
    ),
    AuditRule(
        "{subject} is noted as {found}, but its entries add up to {due}",
        f"""
        SELECT sum || ' of ' || owner_id, sum(stored), sum(posted) FROM (
            SELECT owner_id, 'the cut' AS sum, cut AS stored, 0 AS posted FROM wallets
            UNION ALL SELECT owner_id, 'the compensation', compensated, 0 FROM wallets
            UNION ALL SELECT from_owner, 'the cut', 0, amount FROM entries
                WHERE from_book = 'wallet' AND to_book = 'revenue'
            UNION ALL SELECT owner_id, 'the cut', 0, -amount FROM {_CHARGED}
                WHERE book = 'wallet' AND kind = 'cut'
            UNION ALL SELECT to_owner, 'the cut', 0, -amount FROM entries
                WHERE from_book = 'revenue' AND to_book = 'wallet' AND kind <> 'compensation'
            UNION ALL SELECT to_owner, 'the compensation', 0, amount FROM entries
                WHERE kind = 'compensation'
        ) AS sides GROUP BY owner_id, sum HAVING sum(stored) <> sum(posted)
        """,
    ),
    AuditRule(
        "{found} was taken back from {subject}, which was only granted {due}",
        """
        SELECT owner_id, sum(taken), sum(granted) FROM (
            SELECT owner_id, amount AS taken, 0 AS granted FROM debits
            UNION ALL SELECT owner_id, 0, amount FROM credits
        ) AS sides GROUP BY 1 HAVING sum(taken) > sum(granted)
        """,
    ),
    AuditRule(
        "budget {subject} stands at {found}, but its holds come to {due}",
        """
        SELECT id || part, sum(stored), sum(due) FROM (
            SELECT id, ' (spent)' AS part, spent AS stored, 0 AS due FROM budgets
            UNION ALL SELECT id, ' (held)', held, 0 FROM budgets
            UNION ALL SELECT unnest(budget_ids), ' (spent)', 0, spent FROM holds
                WHERE budget_ids IS NOT NULL
            UNION ALL SELECT unnest(budget_ids), ' (held)', 0, amount - spent FROM holds
                WHERE budget_ids IS NOT NULL AND released_at IS NULL
        ) AS sides GROUP BY id, part HAVING sum(stored) <> sum(due)
        """,
    ),
    AuditRule(
        "waiver {subject} counts {found.real} calls, but there are {due.real}",
        f"""
        SELECT id || part, sum(stored), sum(due) FROM (
            SELECT id, ' (used)' AS part, used AS stored, 0 AS due FROM waivers
            UNION ALL SELECT id, ' (reserved)', reserved, 0 FROM waivers
            UNION ALL SELECT owner_id, ' (used)', 0, amount FROM {_CHARGED} WHERE book = 'waiver'
            UNION ALL SELECT waiver_id, ' (reserved)', 0, calls FROM reservations
                JOIN holds ON holds.id = hold_id AND released_at IS NULL
        ) AS sides GROUP BY id, part HAVING sum(stored) <> sum(due)
        """,
    ),
)


_TOPUP_ENTRIES = (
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


_TOPUP_RULES = (
    AuditRule(
        "the {subject} run to number {found.real}, but there are {due.real}",
        """
        SELECT 'receipts', max(number), count(*) FROM topup_receipts HAVING max(number) <> count(*)
        """,
    ),
    AuditRule(
        "top-up {subject} was never paid, but has {found} in refunds, disputes or fees",
        """
        SELECT topup_id, sum(parts.amount), 0 FROM (
            SELECT topup_id, amount FROM card_refunds
            UNION ALL SELECT topup_id, amount FROM card_movements
        ) AS parts JOIN topups ON topups.id = topup_id WHERE status <> 'paid' GROUP BY 1
        """,
    ),
)


_PAYOUT_ENTRIES = (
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


_PAYOUT_RULES = (
    AuditRule(
        "{subject} is {found}, but its items add up to {due}",
        """
        SELECT id, amount, coalesce(total, 0) FROM payouts, LATERAL (
            SELECT sum(amount) AS total FROM payout_items WHERE payout_id = payouts.id
        ) AS items WHERE created_at >= :ends_at AND amount <> coalesce(total, 0)
        """,
    ),
    AuditRule(
        "{subject} has {found} returned, but its returns come to {due}",
        """
        SELECT id, sum(stored), sum(due) FROM (
            SELECT id, returned AS stored, 0 AS due FROM payouts
            UNION ALL SELECT payout_id, 0, amount FROM payout_returns
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(due)
        """,
    ),
    AuditRule(
        "the payouts of {subject} count {found} as earned, but the entries they name come to {due}",
        """
        WITH recent AS NOT MATERIALIZED (SELECT * FROM payouts WHERE created_at >= :ends_at),
        items AS NOT MATERIALIZED (
            SELECT kind, reference FROM payout_items
            WHERE NOT is_released AND payout_id IN (SELECT id FROM recent)
        )
        SELECT owner_id, sum(stored), sum(due) FROM (
            SELECT owner_id, earned AS stored, 0 AS due FROM recent WHERE status <> 'failed'
            UNION ALL
            SELECT payee_id, 0, base + overage - cut
            FROM items JOIN charges ON kind = 'fee' AND charges.id = reference
            UNION ALL
            SELECT CASE WHEN to_book = 'earnings' THEN to_owner ELSE from_owner END, 0,
                   CASE WHEN to_book = 'earnings' THEN entries.amount ELSE -entries.amount END
            FROM items JOIN entries USING (kind, reference)
            WHERE 'earnings' IN (from_book, to_book)
        ) AS sides GROUP BY 1 HAVING sum(stored) <> sum(due)
        """,
    ),
)


_REFUNDS = FeatureChecks(
    entries=(
        """
        SELECT 'refund_fee', id, payee_id, 'earnings', payer_id, 'wallet', amount - cut FROM refunds
        """,
        "SELECT 'refund_cut', id, 'platform', 'revenue', payer_id, 'wallet', cut FROM refunds",
    ),
    rules=(
        AuditRule(
            "{found} of step {subject} was refunded between accounts that were charged {due}",
            """
            SELECT charge_id, sum(amount), coalesce(min(base + overage), 0)
            FROM refunds LEFT JOIN charges ON charges.id = charge_id
             AND charges.payer_id = refunds.payer_id AND charges.payee_id = refunds.payee_id
            GROUP BY charge_id, charges.id HAVING sum(amount) > coalesce(min(base + overage), 0)
            """,
        ),
        AuditRule(
            "the refunds of step {subject} took back {found} of the cut, but should take {due}",
            """
            SELECT charges.id, sum(refunds.cut), div(charges.cut * sum(amount), base + overage)
            FROM refunds
            JOIN charge_rows AS charges ON charges.id = charge_id AND base + overage > 0
            GROUP BY charges.id
            HAVING sum(refunds.cut) <> div(charges.cut * sum(amount), base + overage)
            """,
        ),
    ),
)


_SUBSCRIPTIONS = FeatureChecks(
    entries=(
        """
        SELECT 'subscription_fee', id, payer_id, 'wallet', payee_id, 'earnings', price - cut
        FROM periods
        """,
        """
        SELECT 'subscription_cut', id, payer_id, 'wallet', 'platform', 'revenue', cut FROM periods
        """,
        """
        SELECT 'subscription_refund_fee', refund.id, payee_id, 'earnings', payer_id, 'wallet',
               amount - refund.cut
        FROM period_refunds AS refund JOIN periods ON periods.id = period_id
        """,
        """
        SELECT 'subscription_refund_cut', refund.id, 'platform', 'revenue', payer_id, 'wallet',
               refund.cut
        FROM period_refunds AS refund JOIN periods ON periods.id = period_id
        """,
    ),
    rules=(
        AuditRule(
            "the refunds of period {subject} took back {found} of the cut, but should take {due}",
            """
            SELECT period_id, sum(refund.cut), div(periods.cut * sum(amount), price)
            FROM period_refunds AS refund JOIN periods ON periods.id = period_id
            GROUP BY period_id, periods.cut, price
            HAVING sum(amount) > price OR sum(refund.cut) <> div(periods.cut * sum(amount), price)
            """,
        ),
    ),
)


_CHECKER_ENTRIES = (
    """
    SELECT 'checker_cost', id, payer_id, 'earnings', 'platform', 'revenue', amount
    FROM checker_fees WHERE paid_at IS NOT NULL
    """,
    """
    SELECT 'checker_fee', id, 'platform', 'revenue', payee_id, 'earnings', amount
    FROM checker_fees WHERE paid_at IS NOT NULL
    """,
)


#: That each statement continues the previous one is enforced by constraints.
_STATEMENT_RULES = (
    AuditRule(
        "{subject} is summed as {found}, but its entries add up to {due}",
        f"""
        WITH {sums.fresh(str(sums.ALL))}, sides AS (
            SELECT side.*, kind, posted_at FROM (
                SELECT from_owner, from_book, to_owner, to_book, kind,
                       {sums.quarter("posted_at")} AS posted_at, sum(amount)::bigint AS amount
                FROM all_entries WHERE id > :through GROUP BY 1, 2, 3, 4, 5, 6
            ) AS flows, LATERAL (VALUES
                (from_owner, from_book, -amount), (to_owner, to_book, amount)
            ) AS side (owner_id, book, amount)
        )
        SELECT kind || ' in ' || book || ' of ' || owner_id || ' at ' || starts_at,
               sum(summed), sum(posted) FROM (
            SELECT owner_id, starts_at, book, kind, amount AS summed, 0 AS posted FROM entry_sums
            UNION ALL SELECT owner_id, starts_at, book, kind, amount, 0
                FROM ({sums.entry_sums_of("fresh_sides")}) AS unsummed
            UNION ALL SELECT owner_id, starts_at, book, kind, 0, amount
                FROM ({sums.entry_sums_of("sides")}) AS recounted
        ) AS parts WHERE starts_at >= :ends_at
        GROUP BY owner_id, starts_at, book, kind HAVING sum(summed) <> sum(posted)
        """,
    ),
    AuditRule(
        "usage {subject} is summed as {found}, but its entries add up to {due}",
        f"""
        SELECT 'by ' || facet || ' in ' || book || ' of ' || owner_id || ' at ' || starts_at,
               sum(used), sum(posted) FROM (
            SELECT owner_id, starts_at, book, facet, 0 AS posted,
                   base + overage - CASE WHEN book = 'earnings' THEN cut ELSE 0 END AS used
            FROM usage_sums
            UNION ALL SELECT owner_id, starts_at, book, facet, abs(amount), 0
            FROM entry_sums, unnest(ARRAY['day', 'key', 'capability', 'agent']) AS facet
            WHERE kind IN ('fee', 'cut') AND owner_id <> '{sums.EVERYONE}'
              AND (book = 'wallet' OR book = 'earnings' AND facet <> 'key')
        ) AS parts GROUP BY owner_id, starts_at, book, facet HAVING sum(used) <> sum(posted)
        """,
    ),
    AuditRule(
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


_SEAL_RULES = (
    AuditRule(
        "{subject} was sealed as {found}, but its charges come to {due}",
        f"""
        WITH sealed AS (SELECT * FROM seals WHERE through > :through)
        SELECT kind || ' in ' || book || ' of ' || owner_id || ' until ' || ends_at,
               sum(stored), sum(due) FROM (
            SELECT ends_at, owner_id, book, kind, amount AS stored, 0 AS due
            FROM sealed JOIN sealed_sums USING (through)
            UNION ALL SELECT ends_at, owner_id, book, kind, 0, amount
            FROM sealed, LATERAL ({seals.sums_of("entry_id > after AND entry_id <= through")}) sums
        ) AS sides GROUP BY ends_at, owner_id, book, kind HAVING sum(stored) <> sum(due)
        """,
    ),
)


FEATURES = (
    FeatureChecks(entries=_WALLET_ENTRIES, rules=_WALLET_RULES),
    FeatureChecks(entries=_TOPUP_ENTRIES, rules=_TOPUP_RULES),
    FeatureChecks(entries=_PAYOUT_ENTRIES, rules=_PAYOUT_RULES),
    _REFUNDS,
    _SUBSCRIPTIONS,
    FeatureChecks(entries=_CHECKER_ENTRIES),
    FeatureChecks(rules=_STATEMENT_RULES),
    FeatureChecks(rules=_SEAL_RULES),
)
