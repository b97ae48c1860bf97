"""Line items: a book's entries with what each was for, and the steps of a task's receipt."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Row, TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements import sums
from piecework_metering.statements.periods import FilteredSpan, Span
from piecework_schemas.money import Money
from piecework_schemas.statements import Entry, Line, ReceiptRefund, ReceiptStep
from piecework_schemas.tasks import Step


def plan_of(entry: str) -> str:
    """Joins `plan` to these entries. It is null unless one pays or refunds a subscription."""
    return f"""
        LEFT JOIN LATERAL (
            SELECT plans.listing_id, plans.name FROM periods JOIN plans ON plans.id = plan_id
            WHERE starts_with({entry}.kind, 'subscription_') AND periods.id = coalesce(
                (SELECT period_id FROM period_refunds WHERE id = {entry}.reference),
                {entry}.reference
            ) OFFSET 0
        ) AS plan ON true
    """


#: Which charges have an entry in each kind of book.
_CHARGES = {
    "wallet": "payer_number = number_of(:owner_id) AND base + overage > 0",
    "earnings": "payee_number = number_of(:owner_id) AND base + overage > cut",
    "revenue": "cut > 0",
}
#: Nearly every line is read from its charge, and brings these along. The others look them up.
_OF_CHARGE = ("hold_id", "listing_id", "capability_id", "key_id")
_NO_CHARGE = ", ".join(f"NULL AS {column}" for column in _OF_CHARGE)
_DETAILS = f"""
    SELECT kind, reference, page.amount, posted_at, late,
           coalesce(page.hold_id, charge.hold_id, compensation.hold_id) AS task,
           coalesce(page.listing_id, charge.listing_id, plan.listing_id), plan.name AS plan,
           coalesce(page.capability_id, charge.capability_id),
           coalesce(page.key_id, charge.key_id), coalesce(refund.reason, credit.reason) AS note
    FROM page {plan_of("page")}
    LEFT JOIN LATERAL (
        SELECT charge_id, reason FROM refunds
        WHERE kind IN ('refund_fee', 'refund_cut') AND id = reference OFFSET 0
    ) AS refund ON true
    LEFT JOIN LATERAL (
        SELECT * FROM charges
        WHERE page.hold_id IS NULL
          AND id = CASE WHEN kind IN ('fee', 'cut') THEN reference ELSE charge_id END OFFSET 0
    ) AS charge ON true
    LEFT JOIN LATERAL (
        SELECT hold_id FROM compensations WHERE kind = 'compensation' AND id = reference OFFSET 0
    ) AS compensation ON true
    LEFT JOIN LATERAL (
        SELECT reason FROM credits WHERE kind = 'credit' AND id = reference
        UNION ALL SELECT reason FROM debits WHERE kind = 'debit' AND id = reference OFFSET 0
    ) AS credit ON true
"""
_OTHERS = """
    posted_at >= :starts_at AND posted_at < :ends_at
    AND (kind, reference) NOT IN (SELECT kind, reference FROM late WHERE number > :number)
    AND {rest} {order} LIMIT :limit
"""
#: One extra charge is read, because the previous page may have had all entries of the first.
#: A wallet has two entries for most charges, so the limit on `sides` saves reading half of them.
_PAGE = f"""
    WITH {sums.LAST_STATEMENT}, {sums.fresh(before="(SELECT ends_at FROM last)")},
    {sums.LATE}, charged AS (
        SELECT * FROM charges
        WHERE {{charges}} AND charged_at >= :starts_at AND charged_at < :ends_at
          AND id NOT IN (
              SELECT reference FROM late WHERE number > :number AND kind IN ('fee', 'cut')
          )
          AND {{rest_of_charges}}
        ORDER BY charged_at {{way}}, id {{way}} LIMIT :limit + 1
    ), page AS (
        SELECT * FROM (
            SELECT kind, reference, amount, posted_at, true AS late, {_NO_CHARGE}
            FROM late WHERE number = :number
            UNION ALL (
                SELECT kind, reference, amount, posted_at, false, {", ".join(_OF_CHARGE)}
                FROM ({sums.sides_of_charges("charged", *_OF_CHARGE)}) AS sides
                WHERE owner_id = :owner_id AND book = :book AND {{rest}} {{order}} LIMIT :limit
            ) UNION ALL (
                SELECT kind, reference, -amount, posted_at, false, {_NO_CHARGE} FROM entries
                WHERE from_owner = :owner_id AND from_book = :book AND {_OTHERS}
            ) UNION ALL (
                SELECT kind, reference, amount, posted_at, false, {_NO_CHARGE} FROM entries
                WHERE to_owner = :owner_id AND to_book = :book AND {_OTHERS}
            )
        ) AS merged WHERE {{rest}} {{order}} LIMIT :limit
    )
    {_DETAILS} {{order}}
"""


_RECEIPT_ENTRIES = text(f"""
    WITH charged AS (SELECT * FROM charges WHERE id = ANY(:step_ids))
    SELECT reference AS step_id, kind, reference, amount, posted_at
    FROM ({sums.sides_of_charges("charged")}) AS sides WHERE book = 'wallet'
    UNION ALL
    SELECT reference, kind, reference, amount, posted_at FROM entries
    WHERE kind = 'compensation' AND reference = ANY(:step_ids)
    UNION ALL
    SELECT charge_id, kind, reference, entries.amount, posted_at
    FROM refunds JOIN entries ON kind IN ('refund_fee', 'refund_cut') AND reference = refunds.id
    WHERE hold_id = :task_id
    ORDER BY posted_at, reference, kind DESC
""")
_RECEIPT_REFUNDS = text("""
    SELECT charge_id, id, amount, reason, refunded_at FROM refunds WHERE hold_id = :task_id
    ORDER BY refunded_at, id
""")


class LineCursor(NamedTuple):
    """A position in a book's order, for keyset pagination."""

    posted_at: datetime
    reference: str
    kind: str

    @classmethod
    def of(cls, line: Line) -> "LineCursor":
        return cls(line.posted_at, line.reference, line.kind)


async def page(
    connection: AsyncConnection, span: Span, after: LineCursor | None, limit: int
) -> list[Line]:
    """A statement's lines are oldest first, and other lists are newest first.

    `agent` is a listing's id, which the caller replaces with its name.
    """
    await sums.force_custom_plans(connection)
    oldest_first = span.number is not None
    kinds = tuple(span.kinds) if isinstance(span, FilteredSpan) else ()
    query = _query(span.book, kinds, oldest_first=oldest_first, resumed=after is not None)
    values = asdict(span) | {"limit": limit, "through": sums.ALL}
    rows = await connection.execute(query, values | (after._asdict() if after else {}))
    return [_line(row, span.book) for row in rows.all()]


async def itemise(
    connection: AsyncConnection, task_id: str, steps: Sequence[Step]
) -> list[ReceiptStep]:
    """`connection` must see the snapshot that the steps were read from."""
    values = {"task_id": task_id, "step_ids": [step.id for step in steps]}
    entries, refunds = defaultdict(list), defaultdict(list)
    for step_id, kind, reference, amount, at in await connection.execute(_RECEIPT_ENTRIES, values):
        entry = Entry(kind=kind, reference=reference, amount=Money(amount), posted_at=at)
        entries[step_id].append(entry)
    for step_id, id, amount, reason, at in await connection.execute(_RECEIPT_REFUNDS, values):
        refund = ReceiptRefund(id=id, amount=Money(amount), reason=reason, refunded_at=at)
        refunds[step_id].append(refund)
    return [_receipt_step(step, entries[step.id], refunds[step.id]) for step in steps]


@cache
def _query(book: str, kinds: tuple[str, ...], *, oldest_first: bool, resumed: bool) -> TextClause:
    """Each source is limited to one page by its own index before the sources are merged."""
    beyond, way = (">", "ASC") if oldest_first else ("<", "DESC")
    order = f"ORDER BY posted_at {way}, reference {way}, kind {way}"
    rest = f"""
        posted_at {beyond}= :posted_at
        AND (posted_at, reference, kind) {beyond} (:posted_at, :reference, :kind)
    """
    rest_of_charges = f"""
        charged_at {beyond}= :posted_at AND (charged_at, id) {beyond}= (:posted_at, :reference)
    """
    return text(
        _PAGE.format(
            charges=_CHARGES.get(book, "false") if "fee" in kinds or not kinds else "false",
            rest=(rest if resumed else "true") + (" AND kind ^@ ANY(:kinds)" if kinds else ""),
            rest_of_charges=rest_of_charges if resumed else "true",
            way=way,
            order=order,
        )
    )


def _line(row: Row[*tuple[Any, ...]], book: str) -> Line:
    kind, reference, amount, posted_at, late, task, listing_id, plan, capability, key_id, note = row
    return Line(
        kind=kind,
        reference=reference,
        amount=Money(amount),
        posted_at=posted_at,
        late=late,
        task_id=task,
        agent=listing_id,
        plan=plan,
        capability=capability,
        key_id=key_id if book == "wallet" else None,
        note=note,
    )


def _receipt_step(step: Step, entries: list[Entry], refunds: list[ReceiptRefund]) -> ReceiptStep:
    return ReceiptStep(
        id=step.id,
        name=step.name,
        capability=step.capability,
        status=step.status,
        agent=step.agent,
        version=step.version,
        seconds=step.seconds,
        tool_calls=step.tool_calls,
        meters=step.meters,
        checked_by=step.checked_by,
        waived=step.waived,
        free_call=step.free_call,
        base=step.charge.base,
        overage=step.charge.overage,
        total=step.charge.total,
        compensation=Money(sum(each.amount for each in entries if each.kind == "compensation")),
        refunds=refunds,
        net=Money(-sum(each.amount for each in entries)),
        entries=entries,
    )
