"""A statement's subtotals: what each agent's calls and each plan came to, less their refunds."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections.abc import Sequence

from msgspec.structs import asdict
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements import sums
from piecework_metering.statements.lines import plan_of
from piecework_metering.statements.periods import Span
from piecework_schemas.money import Money
from piecework_schemas.statements import Subtotal, Use

_IN_SPAN = """
    posted_at >= :starts_at AND posted_at < :ends_at
    AND id <= greatest((SELECT through FROM summed), CAST(:through AS bigint))
"""
#: Paid steps are not among these. They come from the rollups.
_PLANS_AND_REFUNDS = text(f"""
    WITH {sums.LAST_STATEMENT}, {sums.fresh()}, {sums.LATE}, own AS (
        SELECT kind, reference, amount FROM entries
        WHERE from_owner = :owner_id AND from_book = :book AND {_IN_SPAN}
        UNION ALL
        SELECT kind, reference, amount FROM entries
        WHERE to_owner = :owner_id AND to_book = :book AND {_IN_SPAN}
        UNION ALL
        SELECT kind, reference, abs(amount) FROM late WHERE number = :number
    )
    SELECT coalesce(plan.listing_id, charge.listing_id) AS listing_id, plan.name,
           count(DISTINCT reference) FILTER (WHERE kind NOT LIKE '%refund%') AS months,
           coalesce(sum(amount) FILTER (WHERE kind NOT LIKE '%refund%'), 0) AS amount,
           coalesce(sum(amount) FILTER (WHERE kind LIKE '%refund%'), 0) AS refunded
    FROM own {plan_of("own")}
    LEFT JOIN LATERAL (
        SELECT listing_id FROM refunds JOIN charges ON charges.id = charge_id
        WHERE kind IN ('refund_fee', 'refund_cut') AND refunds.id = reference OFFSET 0
    ) AS charge ON true
    WHERE coalesce(plan.listing_id, charge.listing_id) IS NOT NULL GROUP BY 1, 2
""")


async def in_span(
    connection: AsyncConnection, span: Span, by_agent: Sequence[Use], through: int
) -> list[Subtotal]:
    """The largest first. `agent` is a listing's id, which the caller replaces with its name."""
    figures: dict[tuple[str | None, str | None], tuple[int, int, int]] = {
        (use.id, None): (use.steps, use.total if span.book == "wallet" else use.earned, 0)
        for use in by_agent
    }
    for row in await connection.execute(_PLANS_AND_REFUNDS, asdict(span) | {"through": through}):
        steps, amount, _ = figures.get(subject := (row.listing_id, row.name), (0, 0, 0))
        figures[subject] = steps + row.months, amount + int(row.amount), int(row.refunded)
    subtotals = [
        Subtotal(
            agent=agent,
            plan=plan,
            quantity=quantity,
            amount=Money(amount),
            refunded=Money(refunded),
            net=Money(amount - refunded),
        )
        for (agent, plan), (quantity, amount, refunded) in figures.items()
    ]
    return sorted(
        subtotals, key=lambda each: (not each.agent, -each.net, each.agent, each.plan or "")
    )
