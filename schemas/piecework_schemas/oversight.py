"""What the operator watches and decides."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from piecework_schemas.money import Money
from piecework_schemas.names import Label

DecisionAction = Literal[
    "admit",
    "withdraw_admission",
    "suspend",
    "reinstate",
    "set_contract",
    "set_take_rate",
    "change_setting",
    "replace_operator_key",
    "confirm_payouts",
    "confirm_keys",
]


class Suspension(Struct, frozen=True, forbid_unknown_fields=True):
    """Why an account or a listing is suspended. Its owner is told."""

    reason: Label


class Decision(Struct, frozen=True):
    """One thing that the operator decided."""

    id: str
    action: DecisionAction
    #: The name of an account, a listing or a setting, or a capability's id.
    subject: str
    reason: str | None
    #: Which of the operator's keys was used.
    key_id: str
    at: datetime
    #: Of a setting that was changed.
    old_value: str | None = None
    new_value: str | None = None


class HighBiller(Struct, frozen=True):
    """A listing's capability that usually bills near its ceiling."""

    agent: str
    capability: str
    #: The share of its recent bills that had overage and came within a tenth of the ceiling.
    near_ceiling: float
    mean_charge: Money | None
    base: Money
    ceiling: Money
    samples: int
