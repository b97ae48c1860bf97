"""What must hold of refunds."""

from piecework_metering.rules import Checks, Rule

CHECKS = Checks(
    entries=(
        """
        SELECT 'refund_fee', id, payee_id, 'earnings', payer_id, 'wallet', amount - cut FROM refunds
        """,
        "SELECT 'refund_cut', id, 'platform', 'revenue', payer_id, 'wallet', cut FROM refunds",
    ),
    rules=(
        Rule(
            "{found} of step {subject} was refunded between accounts that were charged {due}",
            """
            SELECT charge_id, sum(amount), coalesce(min(base + overage), 0)
            FROM refunds LEFT JOIN charges ON charges.id = charge_id
             AND charges.payer_id = refunds.payer_id AND charges.payee_id = refunds.payee_id
            GROUP BY charge_id, charges.id HAVING sum(amount) > coalesce(min(base + overage), 0)
            """,
        ),
        Rule(
            "the refunds of step {subject} took back {found} of the cut, but should take {due}",
            """
            SELECT charges.id, sum(refunds.cut), div(charges.cut * sum(amount), base + overage)
            FROM refunds JOIN charges ON charges.id = charge_id AND base + overage > 0
            GROUP BY charges.id
            HAVING sum(refunds.cut) <> div(charges.cut * sum(amount), base + overage)
            """,
        ),
    ),
)
