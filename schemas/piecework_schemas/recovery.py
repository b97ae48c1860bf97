"""What the operator confirms after a restore."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.accounts import Scope
from piecework_schemas.money import Money
from piecework_schemas.names import Label, Slug

_AT_MOST = Meta(max_length=limits.ITEMS_PER_CONFIRMATION)


class LostPayout(Struct, frozen=True):
    """A payment to a seller that the restored books lack."""

    account: Annotated[
        str | None, Meta(description="Null where the books do not know who was paid.")
    ]
    amount: Money
    reference: Annotated[str, Meta(description="Stripe's transfer, or the operator's reference.")]
    destination: Annotated[
        str | None,
        Meta(description="The account at Stripe that was paid, if it went through Stripe."),
    ] = None


class Recovery(Struct, frozen=True):
    """Where the latest restore stands. Without one, there is nothing to confirm."""

    restored_to: Annotated[
        datetime | None,
        Meta(
            description="The moment of the backup. What happened after it is missing from the "
            "books."
        ),
    ] = None
    payouts_confirmed: Annotated[bool, Meta(description="Until then, no run pays anyone.")] = True
    keys_confirmed: Annotated[
        bool,
        Meta(
            description="Until then, the restored accounts' keys and passwords cannot manage "
            "anything."
        ),
    ] = True


class RestoredKey(Struct, frozen=True):
    """A live key of an account that came back with the restore."""

    id: str
    account: str
    name: str
    scopes: tuple[Scope, ...]
    created_at: datetime


class PayoutsConfirmation(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Books the lost payouts that are known, and says that there are no others."""

    leave_out: Annotated[
        tuple[Label, ...],
        _AT_MOST,
        Meta(description="The references of lost payouts that should not be booked."),
    ] = ()


class KeysConfirmation(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Ends the access that should not have come back, and trusts the rest."""

    revoke: Annotated[tuple[Label, ...], _AT_MOST, Meta(description="The ids of keys.")] = ()
    clear_passwords: Annotated[
        tuple[Slug, ...],
        _AT_MOST,
        Meta(
            description="Accounts whose password is removed. Their owners need a sign-in link to "
            "choose another."
        ),
    ] = ()
