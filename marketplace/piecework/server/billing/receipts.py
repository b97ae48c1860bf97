"""Receipts for top-ups. Each is issued in the commit that credits its payment.

A top-up that was paid before receipts existed has its number already. Its parties are fixed when it
is first read, so that both have had the chance to fill in their details.
"""

import asyncio
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.parties import Parties, parties_of
from piecework.server.db import recovery_log
from piecework_metering.topups import receipts, records
from piecework_metering.topups.records import TopUpRecord
from piecework_metering.topups.tables import topup_receipts, topups
from piecework_schemas import wire
from piecework_schemas.errors import NotFound
from piecework_schemas.site import Site
from piecework_schemas.topups import TopUp, TopUpReceipt


async def issue(
    connection: AsyncConnection, site: Site, record: TopUpRecord, paid_at: datetime
) -> None:
    """Whatever the receipt has already stays as it is."""
    parties = await parties_of(connection, site, record.owner_id)
    if number := await receipts.assign(connection, record.id, paid_at):
        await recovery_log.note(
            connection, "receipt", [record.id], f"{number} {paid_at.isoformat()}"
        )
    await receipts.fix_parties(connection, record.id, wire.encode(parties))


async def replay(connection: AsyncConnection, topup_id: str, detail: str) -> None:
    """Applies a note of the recovery log."""
    number, paid_at = detail.split()
    await receipts.assign_again(connection, topup_id, int(number), datetime.fromisoformat(paid_at))


async def read(connection: AsyncConnection, site: Site, topup: TopUp) -> TopUpReceipt:
    """The connection is in a transaction."""
    if not topup.paid_at:
        raise NotFound(f"This top-up is {topup.status}. Only a paid one has a receipt.")
    (record,) = await records.where(connection, topups.c.id == topup.id)
    stored = select(topup_receipts).filter_by(topup_id=topup.id)
    if not await connection.scalar(stored.with_only_columns(topup_receipts.c.parties)):
        await issue(connection, site, record, topup.paid_at)
    row = (await connection.execute(stored)).one()
    return TopUpReceipt(
        number=row.number,
        topup=topup.id,
        account=topup.account,
        **wire.load(row.parties, Parties)._asdict(),
        amount=topup.amount,
        currency=topup.currency,
        paid_at=row.paid_at,
        payment=record.payment_id or "",
        sandbox=not record.livemode,
    )


async def as_pdf(receipt: TopUpReceipt) -> bytes:
    return await asyncio.to_thread(_render, receipt)


def _render(receipt: TopUpReceipt) -> bytes:
    from piecework.server.billing.statements import pdf_export

    return pdf_export.render_receipt(receipt)
