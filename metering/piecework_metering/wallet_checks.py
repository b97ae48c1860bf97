"""What must hold of wallets, holds, charges, credits, debits, compensation, budgets and waivers."""

from piecework_metering.rules import Checks, Rule

_ENTRIES = (
    "SELECT 'credit', id, 'platform', 'granted', owner_id, 'wallet', amount FROM credits",
    "SELECT 'debit', id, owner_id, 'wallet', 'platform', 'granted', amount FROM debits",
    """
    SELECT 'fee', id, payer_id, 'wallet', payee_id, 'earnings',
           base + overage - div((base + overage)::numeric * take_basis_points, 10000)::bigint
    FROM charges
    """,
    "SELECT 'cut', id, payer_id, 'wallet', 'platform', 'revenue', cut FROM charges",
    """
    SELECT 'compensation', id, 'platform', 'revenue', owner_id, 'wallet', amount FROM compensations
    """,
)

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
        "{subject} is noted as {found}, but its entries add up to {due}",
        """
        SELECT sum || ' of ' || owner_id, sum(stored), sum(posted) FROM (
            SELECT owner_id, 'the cut' AS sum, cut AS stored, 0 AS posted FROM wallets
            UNION ALL SELECT owner_id, 'the compensation', compensated, 0 FROM wallets
            UNION ALL SELECT from_owner, 'the cut', 0, amount FROM entries
                WHERE from_book = 'wallet' AND to_book = 'revenue'
            UNION ALL SELECT to_owner, 'the cut', 0, -amount FROM entries
                WHERE from_book = 'revenue' AND to_book = 'wallet' AND kind <> 'compensation'
            UNION ALL SELECT to_owner, 'the compensation', 0, amount FROM entries
                WHERE kind = 'compensation'
        ) AS sides GROUP BY owner_id, sum HAVING sum(stored) <> sum(posted)
        """,
    ),
    Rule(
        "{found} was taken back from {subject}, which was only granted {due}",
        """
        SELECT owner_id, sum(taken), sum(granted) FROM (
            SELECT owner_id, amount AS taken, 0 AS granted FROM debits
            UNION ALL SELECT owner_id, 0, amount FROM credits
        ) AS sides GROUP BY 1 HAVING sum(taken) > sum(granted)
        """,
    ),
    Rule(
        "budget {subject} stands at {found}, but its holds come to {due}",
        """
        SELECT id || part, sum(stored), sum(due) FROM (
            SELECT id, ' (spent)' AS part, spent AS stored, 0 AS due FROM budgets
            UNION ALL SELECT id, ' (held)', held, 0 FROM budgets
            UNION ALL SELECT budget_id, ' (spent)', 0, spent FROM holds WHERE budget_id IS NOT NULL
            UNION ALL SELECT budget_id, ' (held)', 0, amount - spent FROM holds
                WHERE budget_id IS NOT NULL AND released_at IS NULL
        ) AS sides GROUP BY id, part HAVING sum(stored) <> sum(due)
        """,
    ),
    Rule(
        "waiver {subject} counts {found.real} calls, but there are {due.real}",
        """
        SELECT id || part, sum(stored), sum(due) FROM (
            SELECT id, ' (used)' AS part, used AS stored, 0 AS due FROM waivers
            UNION ALL SELECT id, ' (reserved)', reserved, 0 FROM waivers
            UNION ALL SELECT waiver_id, ' (used)', 0, 1 FROM charges WHERE waiver_id IS NOT NULL
            UNION ALL SELECT waiver_id, ' (reserved)', 0, calls FROM reservations
                JOIN holds ON holds.id = hold_id AND released_at IS NULL
        ) AS sides GROUP BY id, part HAVING sum(stored) <> sum(due)
        """,
    ),
)

CHECKS = Checks(entries=_ENTRIES, rules=_RULES)
