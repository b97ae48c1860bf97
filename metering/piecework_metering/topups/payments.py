"""What Stripe says of a top-up at one moment, in plain values and micro-units."""

from typing import Literal

from msgspec import Struct

PaymentStatus = Literal["open", "processing", "paid", "failed", "expired"]
MovementKind = Literal["dispute", "dispute_won", "stripe_fee", "stripe_fee_returned"]


class Movement(Struct, frozen=True):
    """Money that a dispute or a fee took or gave back. `id` is the balance transaction's."""

    id: str
    kind: MovementKind
    amount: int


class Refund(Struct, frozen=True):
    id: str
    amount: int
    status: Literal["pending", "succeeded", "failed"]
    #: The id that it has in the books, if the marketplace asked for it.
    own_id: str | None = None


class Payment(Struct, frozen=True, kw_only=True):
    status: PaymentStatus
    amount: int
    currency: str
    livemode: bool
    #: The payment intent, once there is one.
    id: str | None = None
    refunds: tuple[Refund, ...] = ()
    movements: tuple[Movement, ...] = ()
