"""Payouts that a restore lost, found in Stripe's transfers and in the recovery log."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts
from piecework.server.billing.context import BillingContext
from piecework.server.db import recovery_log
from piecework.server.db.database import among
from piecework.server.db.tables.market import accounts as account_rows
from piecework.server.db.tables.operations import recovery
from piecework.server.db.tables.operations import recovery_log as recovery_log_rows
from piecework_metering.payouts import booking, transfers
from piecework_metering.payouts.booking import PayoutTerms
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payouts, recipients
from piecework_metering.payouts.transfers import Transfer
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, quoted
from piecework_schemas.money import Money
from piecework_schemas.payouts import ManualPayout
from piecework_schemas.recovery import LostPayout, Recovery


class _LoggedPayout(Struct, frozen=True):
    owner_id: str
    #: The amount less any returns.
    amount: int
    reference: str
    destination: str | None


async def recovery_status(connection: AsyncConnection) -> Recovery:
    row = (await connection.execute(select(*recovery.c[Recovery.__struct_fields__]))).first()
    return Recovery(*row) if row else Recovery()


async def note(connection: AsyncConnection, record: PayoutRecord) -> None:
    """Writes to the recovery log. Call it whenever a payout is paid or returned."""
    if record.reference:
        left = record.amount - record.returned
        logged = _LoggedPayout(record.owner_id, left, record.reference, record.destination)
        await recovery_log.note(connection, "payout", [record.id], wire.encode(logged).decode())


async def find(context: BillingContext, since: datetime) -> list[LostPayout]:
    sent = await _sent_by_stripe(context, since)
    async with context.database.snapshot() as connection:
        logged, sent = await _logged_payouts(connection), await transfers.unbooked(connection, sent)
        known = select(recipients.c.stripe_id, recipients.c.owner_id).where(
            among(recipients.c.stripe_id, (str(each.destination) for each in sent))
        )
        owners = {each.destination: each.owner_id for each in logged}
        owners |= {row.stripe_id: row.owner_id for row in await connection.execute(known)}
        ids = {*owners.values(), *(each.owner_id for each in logged)}
        named = select(account_rows).where(among(account_rows.c.id, ids))
        names = {row.id: row.name for row in await connection.execute(named)}
    return [
        LostPayout(names.get(each.owner_id), Money(each.amount), each.reference)
        for each in logged
        if each.amount and not each.destination
    ] + [
        LostPayout(names.get(owners.get(each.destination)), each.micros, each.id, each.destination)
        for each in sent
    ]


async def book(
    connection: AsyncConnection,
    lost: list[LostPayout],
    leave_out: Collection[str],
    terms: PayoutTerms,
    now: datetime,
) -> None:
    """Books them as advances, because some of the earnings that they paid may be lost too."""
    if unknown := set(leave_out).difference(each.reference for each in lost):
        raise Conflict(f"No lost payout has the reference {quoted(min(unknown))}.")
    for each in (each for each in lost if each.reference not in leave_out):
        if not each.account:
            raise Conflict(
                f"The books do not know who was paid {each.amount} in {quoted(each.reference)}. "
                "Record it for its seller under that reference, or leave it out."
            )
        owner_id = (await accounts.named(connection, each.account)).id
        payment = ManualPayout(each.amount, each.reference, advance=True)
        key = f"lost {owner_id} {each.reference}"
        record, _ = await booking.record_manual_payout(
            connection, owner_id, payment, key, terms, now
        )
        await note(connection, record)


async def _sent_by_stripe(context: BillingContext, since: datetime) -> list[Transfer]:
    if not (api := context.stripe.api):
        return []
    return [
        each
        async for page in transfers.pages_since(api, since)
        for each in page
        if each.is_standing_payout and each.currency.upper() == context.settings.currency
    ]


async def _logged_payouts(connection: AsyncConnection) -> list[_LoggedPayout]:
    """The latest log record of each payment that has no payout in the books."""
    rows = await connection.scalars(
        select(recovery_log_rows.c.detail).filter_by(kind="payout").order_by(recovery_log_rows.c.at)
    )
    found = (wire.load(detail.encode(), _LoggedPayout) for detail in rows)
    latest = {(each.owner_id, each.reference): each for each in found}
    booked = select(payouts.c.owner_id, payouts.c.reference).where(
        among(payouts.c.reference, (reference for _, reference in latest))
    )
    for row in await connection.execute(booked):
        latest.pop((row.owner_id, row.reference), None)
    return list(latest.values())
