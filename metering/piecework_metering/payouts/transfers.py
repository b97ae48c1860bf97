"""Stripe transfers, and booking their outcome. A transfer's group is its payout's id."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ARRAY, ColumnElement, Text, any_, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.payouts import booking, records
from piecework_metering.payouts.booking import PayoutTerms
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payouts
from piecework_metering.stripe.amounts import from_minor, to_minor
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import StripeRefusal
from piecework_schemas.money import Money


class Transfer(Struct, frozen=True):
    """A Stripe transfer. Its amounts are in the currency's minor unit."""

    id: str
    amount: int
    amount_reversed: int
    currency: str
    destination: str | None = None
    transfer_group: str | None = None

    @property
    def micros(self) -> Money:
        return from_minor(self.amount, self.currency)

    @property
    def reversed_micros(self) -> Money:
        return from_minor(self.amount_reversed, self.currency)

    @property
    def is_standing_payout(self) -> bool:
        """Whether a marketplace made it, and it has not wholly come back."""
        is_payout = (self.transfer_group or "").startswith("payout_")
        return is_payout and self.amount_reversed < self.amount

    def pays(self, record: PayoutRecord, currency: str) -> bool:
        sent = (self.micros, self.currency.upper(), self.destination)
        return bool(self.destination) and sent == (record.amount, currency, record.destination)


class _Reversal(Struct):
    id: str


class TransferSettlement(Struct, frozen=True):
    """The payout that a transfer belongs to, and what was newly booked for it."""

    record: PayoutRecord
    is_newly_paid: bool
    newly_returned: int


async def send(api: StripeApi, record: PayoutRecord, currency: str) -> Transfer:
    """Call it only after `sending.begin_request` has committed."""
    return await create(api, record.id, record.amount, currency, str(record.destination))


async def create(
    api: StripeApi, payout_id: str, amount: int, currency: str, destination: str
) -> Transfer:
    """Idempotent: the payout's id is the idempotency key."""
    return await api.ask(
        lambda client: client.v1.transfers.create_async(
            {
                "amount": to_minor(amount, currency),
                "currency": currency.lower(),
                "destination": destination,
                "transfer_group": payout_id,
            },
            {"idempotency_key": payout_id},
        ),
        Transfer,
    )


async def reverse(api: StripeApi, transfer: Transfer, amount: int, now: datetime) -> None:
    """Stripe stores a refusal under its idempotency key too, so each hour has a new key."""
    minor = to_minor(amount, transfer.currency)
    key = f"reverse_{transfer.id}_{transfer.amount_reversed}_{minor}_{now:%Y%m%d%H}"
    await api.ask(
        lambda client: client.v1.transfers.reversals.create_async(
            transfer.id, {"amount": minor}, {"idempotency_key": key}
        ),
        _Reversal,
    )


async def made_for(api: StripeApi, record: PayoutRecord, currency: str) -> list[Transfer]:
    return [each for each in await in_group(api, record.id) if each.pays(record, currency)]


async def in_group(api: StripeApi, payout_id: str) -> list[Transfer]:
    pages = api.pages(
        lambda client, paging: client.v1.transfers.list_async(
            {**paging, "transfer_group": payout_id}
        ),
        Transfer,
    )
    return [each async for page in pages for each in page]


async def payouts_to(api: StripeApi, destination: str) -> list[Transfer]:
    """The transfers to an account that a marketplace made, and that have not wholly come back."""
    pages = api.pages(
        lambda client, paging: client.v1.transfers.list_async(
            {**paging, "destination": destination}
        ),
        Transfer,
    )
    return [each async for page in pages for each in page if each.is_standing_payout]


def pages_since(api: StripeApi, since: datetime) -> AsyncIterator[list[Transfer]]:
    return api.pages(
        lambda client, paging: client.v1.transfers.list_async(
            {**paging, "created": {"gte": int(since.timestamp())}}
        ),
        Transfer,
    )


async def retrieve(api: StripeApi, transfer_id: str) -> Transfer | None:
    try:
        return await api.ask(
            lambda client: client.v1.transfers.retrieve_async(transfer_id), Transfer
        )
    except StripeRefusal as refusal:
        if refusal.reason == "resource_missing":
            return None
        raise


async def payout_of(connection: AsyncConnection, transfer: Transfer) -> PayoutRecord | None:
    return await records.find(connection, payouts.c.id == transfer.transfer_group)


async def booked_by_hand(connection: AsyncConnection, transfer: Transfer) -> PayoutRecord | None:
    """The manual payout whose reference is the transfer's id."""
    record = await records.find(connection, payouts.c.reference == transfer.id)
    is_it = record and not record.destination and record.amount == transfer.micros
    return record if is_it else None


async def unbooked(connection: AsyncConnection, sent: list[Transfer]) -> list[Transfer]:
    """The transfers that have no payout in the books, as after a restore."""
    groups, ids = [each.transfer_group for each in sent], [each.id for each in sent]
    query = select(payouts.c.id, payouts.c.reference).where(
        (payouts.c.id == _any_of(groups)) | (payouts.c.reference == _any_of(ids))
    )
    booked = {name for row in await connection.execute(query) for name in row}
    return [each for each in sent if booked.isdisjoint((each.transfer_group, each.id))]


def _any_of(texts: Sequence[str | None]) -> ColumnElement[bool]:
    """Binds the whole list as one parameter."""
    return any_(literal(texts, ARRAY(Text)))


async def settle(
    connection: AsyncConnection,
    transfer: Transfer,
    currency: str,
    terms: PayoutTerms,
    now: datetime,
) -> TransferSettlement | None:
    """Book a transfer and its reversals once, however often and in whatever order it is seen.

    None if no payout calls for it.
    """
    payout = await payout_of(connection, transfer)
    if not (payout and transfer.pays(payout, currency)):
        return None
    payout = await records.locked(connection, payout.id)
    own = payouts.c.owner_id == payout.owner_id
    known = await records.find(connection, own, payouts.c.reference == transfer.id)
    paid = known or await _book(connection, payout, transfer.id, terms, now)
    after = await booking.follow_reversals(connection, paid, transfer.reversed_micros, now)
    return TransferSettlement(after, not known, after.returned - paid.returned)


async def _book(
    connection: AsyncConnection,
    payout: PayoutRecord,
    transfer_id: str,
    terms: PayoutTerms,
    now: datetime,
) -> PayoutRecord:
    if payout.status != "pending":
        return await booking.record_stray(connection, payout, transfer_id, terms, now)
    paid = {"status": "paid", "reference": transfer_id, "error": None, "next_try_at": None}
    return await records.change(connection, payout.id, **paid)
