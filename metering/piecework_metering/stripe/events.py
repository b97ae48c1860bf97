"""The inbox of Stripe webhook events: verifying their signatures, parsing them, and storing them.

Only ids are kept. The rest of an event may be stale, so handlers ask Stripe for the current state.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Row, delete, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.stripe.api import load_sdk
from piecework_metering.stripe.tables import stripe_events
from piecework_schemas.errors import InvalidRequest

_Name = Annotated[str, Meta(pattern=r"^[!-~]{1,255}$(?!\n)")]
#: How long a process has an event to itself.
_LEASE = timedelta(minutes=2)
_KEPT = timedelta(days=30)

_stored = stripe_events.c


class StripeEvent(Struct, frozen=True):
    id: str
    type: str
    livemode: bool
    #: What it is about: `data.object` of a v1 event, or `related_object` of a thin one.
    object_id: str | None
    #: The payment intent that this object names.
    payment_id: str | None
    #: The connected account where it happened, if not at the platform's.
    account: str | None


class _Object(Struct):
    id: _Name | None = None
    payment_intent: _Name | None = None


class _Data(Struct):
    object: _Object | None = None


class _Body(Struct):
    id: _Name
    type: _Name
    livemode: bool
    data: _Data | None = None
    related_object: _Object | None = None
    account: _Name | None = None


async def is_signed(body: bytes, signature: str, secrets: Sequence[str]) -> bool:
    """Whether Stripe signed this body within five minutes, with any of the secrets."""
    await load_sdk()
    from piecework_metering.stripe import sdk

    return any(sdk.is_signed(body, signature, secret) for secret in secrets)


def read_event(body: bytes) -> StripeEvent:
    try:
        sent = msgspec.json.decode(body, type=_Body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"This is not an event of Stripe's: {error}.") from None
    about = sent.related_object or (sent.data and sent.data.object) or _Object()
    return StripeEvent(
        sent.id, sent.type, sent.livemode, about.id, about.payment_intent, sent.account
    )


async def store(connection: AsyncConnection, event: StripeEvent, now: datetime) -> bool:
    """Returns whether the caller should handle it: it is new, or its first try never ended.

    Stripe repeats an event whose delivery got no answer, as when a process died while handling it.
    """
    row = insert(stripe_events).values(
        **msgspec.structs.asdict(event), received_at=now, tries=1, due_at=now + _LEASE
    )
    unended = _stored.due_at.is_not(None) & _stored.error.is_(None)
    row = row.on_conflict_do_update(
        index_elements=["id"], set_={"due_at": now + _LEASE}, where=unended
    )
    return await connection.scalar(row.returning(_stored.id)) is not None


async def claim(connection: AsyncConnection, now: datetime) -> tuple[StripeEvent, int] | None:
    """An event that is due, and the number of this try."""
    due = select(_stored.id).where(_stored.due_at <= now).order_by(_stored.due_at).limit(1)
    claimed = (
        update(stripe_events)
        .where(_stored.id == due.with_for_update(skip_locked=True).scalar_subquery())
        .values(tries=_stored.tries + 1, due_at=now + _LEASE)
    )
    row = (await connection.execute(claimed.returning(stripe_events))).first()
    return (msgspec.convert(row, StripeEvent, from_attributes=True), row.tries) if row else None


async def finish(connection: AsyncConnection, event: StripeEvent) -> None:
    handled = update(stripe_events).values(due_at=None, error=None)
    await connection.execute(handled.where(_stored.id == event.id))


async def postpone(
    connection: AsyncConnection, event: StripeEvent, error: str, due_at: datetime
) -> None:
    unhandled = update(stripe_events).where(_stored.id == event.id, _stored.due_at.is_not(None))
    await connection.execute(unhandled.values(due_at=due_at, error=error))


async def failing(connection: AsyncConnection, most: int) -> list[Row[*tuple[Any, ...]]]:
    found = select(stripe_events).where(_stored.due_at.is_not(None), _stored.error.is_not(None))
    return list(await connection.execute(found.order_by(_stored.received_at).limit(most)))


async def prune(connection: AsyncConnection, now: datetime) -> None:
    await connection.execute(delete(stripe_events).where(_stored.received_at < now - _KEPT))
