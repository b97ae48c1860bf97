"""What Stripe's webhooks say. Only ids are kept: the rest may be stale, so it is asked for."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from piecework_schemas.errors import InvalidRequest

_Name = Annotated[str, Meta(pattern=r"^[!-~]{1,255}$(?!\n)")]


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


def read_event(body: bytes) -> StripeEvent:
    try:
        sent = msgspec.json.decode(body, type=_Body)
    except (msgspec.DecodeError, RecursionError) as fault:
        raise InvalidRequest(f"This is not an event of Stripe's: {fault}.") from None
    about = sent.related_object or (sent.data and sent.data.object) or _Object()
    return StripeEvent(
        sent.id, sent.type, sent.livemode, about.id, about.payment_intent, sent.account
    )
