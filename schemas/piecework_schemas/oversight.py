"""What the operator watches and decides."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.names import Label

DecisionAction = Literal[
    "admit",
    "withdraw_admission",
    "suspend",
    "reinstate",
    "quarantine",
    "uphold_quarantine",
    "release",
    "dismiss_dispute",
    "refund_since",
    "set_contract",
    "set_take_rate",
    "change_setting",
    "change_site",
    "replace_operator_key",
    "confirm_payouts",
    "confirm_keys",
    "reset_second_factor",
]


class Suspension(Struct, frozen=True, forbid_unknown_fields=True):
    """Why an account or a listing is suspended. Its owner is told."""

    reason: Label


class Decision(Struct, frozen=True):
    """One thing that the operator decided."""

    id: str
    action: DecisionAction
    subject: Annotated[
        str,
        Meta(description="The name of an account, a listing or a setting, or a capability's id."),
    ]
    reason: str | None
    key_id: Annotated[str, Meta(description="Which of the operator's keys was used.")]
    at: datetime
    old_value: Annotated[str | None, Meta(description="Of a setting that was changed.")] = None
    new_value: str | None = None


class HighBiller(Struct, frozen=True):
    """A listing's capability that usually bills near its ceiling."""

    agent: str
    capability: str
    near_ceiling: Annotated[
        float,
        Meta(
            description="The share of its recent bills that had overage and came within a tenth "
            "of the ceiling."
        ),
    ]
    mean_charge: Money | None
    base: Money
    ceiling: Money
    samples: int
