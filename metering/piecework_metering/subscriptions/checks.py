"""What must hold of subscriptions."""

from piecework_metering.rules import Checks, Rule

CHECKS = Checks(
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
        Rule(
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
