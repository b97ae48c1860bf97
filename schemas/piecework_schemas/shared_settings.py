"""The settings that move money, destroy data or guard access. They are kept in the database.

To add one, declare it in both structs. The API, the command, the web page and its variable follow.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, json
from msgspec.structs import fields

from piecework_schemas import wire
from piecework_schemas.money import Money, basis_points, require_payable
from piecework_schemas.names import Label

_Days = Annotated[int, Meta(ge=0, le=365)]
_RetentionDays = Annotated[int, Meta(ge=0, le=3_650)]
_Schedule = Literal["manual", "daily", "weekly", "monthly"]
_OutageRule = Literal["deliver", "withhold"]
SecondFactorRule = Literal["nobody", "operators", "everyone"]


def _about(description: str) -> Meta:
    return Meta(description=description)


def _amount(text: str) -> Money:
    """A default that is made on use, because msgspec cannot write Money into a JSON schema."""
    return field(default_factory=lambda: Money.parse(text))


class SharedSettings(Struct, frozen=True, kw_only=True):
    """The settings that are the same on every server. Only the operator changes them."""

    take_percent: Annotated[Decimal, _about("The operator's cut of each charge.")] = Decimal(15)
    compensation_percent: Annotated[
        Decimal, _about("The share of a failed step's base fee that its customer is credited.")
    ] = Decimal(10)
    price_notice_days: Annotated[_Days, _about("How long a price rise waits.")] = 7
    safe_ceiling: Annotated[
        Money, _about("Above this, an order with no cap skips a listing far dearer than a rival.")
    ] = _amount("1")
    topup_minimum: Annotated[Money, _about("The smallest top-up.")] = _amount("5")
    topup_maximum: Annotated[Money, _about("The largest top-up.")] = _amount("1000")
    payout_wait_days: Annotated[_Days, _about("How long earnings wait to become payable.")] = 14
    payout_minimum: Annotated[Money, _about("The smallest payout.")] = _amount("10")
    payout_schedule: Annotated[
        _Schedule, _about("When payouts are sent without approval. A new schedule runs at once.")
    ] = "manual"
    judge_floor: Annotated[Money, _about("The lowest charge always judged.")] = _amount("0.05")
    judge_outage: Annotated[
        _OutageRule, _about("What happens to a result that the judge could not score.")
    ] = "withhold"
    judge_cost: Annotated[Money, _about("What one verdict costs the operator.")] = _amount("0.0005")
    judge_budget_percent: Annotated[
        Decimal, _about("The share of the operator's revenue up to which the judge takes samples.")
    ] = Decimal(33)
    retention_days: Annotated[
        _RetentionDays,
        _about("How long a finished task keeps its data, though at least 14 days. 0 is for ever."),
    ] = 30
    require_second_factor: Annotated[
        SecondFactorRule, _about("Who must use two-factor authentication in the web app.")
    ] = "nobody"

    def __post_init__(self) -> None:
        _validate(self)

    def take_basis_points(self, sellers_own: int | None) -> int:
        return int(self.take_percent * 100) if sellers_own is None else sellers_own


class SettingValues(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Values for some of the shared settings."""

    take_percent: Decimal | None = None
    compensation_percent: Decimal | None = None
    price_notice_days: _Days | None = None
    safe_ceiling: Money | None = None
    topup_minimum: Money | None = None
    topup_maximum: Money | None = None
    payout_wait_days: _Days | None = None
    payout_minimum: Money | None = None
    payout_schedule: _Schedule | None = None
    judge_floor: Money | None = None
    judge_outage: _OutageRule | None = None
    judge_cost: Money | None = None
    judge_budget_percent: Decimal | None = None
    retention_days: _RetentionDays | None = None
    require_second_factor: SecondFactorRule | None = None

    def __post_init__(self) -> None:
        _validate(self)


class SettingsChange(SettingValues, frozen=True, kw_only=True, omit_defaults=True):
    """New values, and the reason for them. A setting that is left out stays as it is."""

    reason: Label


NAMES = tuple(each.name for each in fields(SharedSettings))


def as_texts(settings: SharedSettings | SettingValues) -> dict[str, str]:
    """Each value that is given, in its shortest form, so that equal values have equal texts."""
    given = {name: value for name in NAMES if (value := getattr(settings, name)) is not None}
    return {
        name: f"{Decimal(str(value)).normalize():f}"
        if isinstance(value, Decimal | Money)
        else str(value)
        for name, value in given.items()
    }


def from_texts(texts: Mapping[str, str]) -> dict[str, object]:
    """What `wire.convert` needs to read values that were typed or stored as text."""
    return {
        name: int(text) if text.isascii() and text.isdigit() and len(text) < 19 else text
        for name, text in texts.items()
    }


def with_defaults(texts: Mapping[str, str]) -> SharedSettings:
    return wire.convert(from_texts(texts), SharedSettings)


def descriptions() -> dict[str, str]:
    return {name: schema["description"] for name, schema in _schemas().items()}


def choices() -> dict[str, list[tuple[str, str]]]:
    """For each setting that is one of a few words, those words with their titles."""
    words = {name: schema["enum"] for name, schema in _schemas().items() if "enum" in schema}
    return {name: [(word, word.capitalize()) for word in each] for name, each in words.items()}


def _schemas() -> dict[str, dict[str, Any]]:
    return {
        each.name: json.schema(each.type, schema_hook=lambda _: {"type": "string"})
        for each in fields(SharedSettings)
    }


def _validate(settings: SharedSettings | SettingValues) -> None:
    for name in NAMES:
        if isinstance(value := getattr(settings, name), Decimal):
            basis_points(name, value)
        elif isinstance(value, Money):
            require_payable(name, value)
    least, most = settings.topup_minimum, settings.topup_maximum
    if least is not None and most is not None and least > most:
        raise ValueError("topup_minimum is above topup_maximum")
