"""Converts between the ledger's micro-units and Stripe's minor units, currency by currency."""

from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import MICROS_PER_UNIT, Money

_NO_DECIMALS = frozenset(
    {"BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA"}
    | {"PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"}
)
#: Stripe counts these in thousandths, and takes only multiples of ten.
_THREE_DECIMALS = frozenset({"BHD", "JOD", "KWD", "OMR", "TND"})
#: Stripe counts these in hundredths, and takes only whole units.
_WHOLE_HUNDREDS = frozenset({"ISK", "UGX"})


def has_cents(currency: str) -> bool:
    return currency.upper() not in _NO_DECIMALS | _WHOLE_HUNDREDS


def step_micros(currency: str) -> int:
    """Every amount that is sent to Stripe must be a multiple of this."""
    return MICROS_PER_UNIT // 100 if has_cents(currency) else MICROS_PER_UNIT


def round_down(micros: int, currency: str) -> Money:
    """Rounds down to an amount that Stripe can move."""
    return Money(micros - micros % step_micros(currency))


def require_payable_by_card(micros: int, currency: str) -> None:
    step = step_micros(currency)
    if micros <= 0 or micros % step:
        raise InvalidRequest(
            f"amount is {Money(micros)}, but a card moves {currency} in steps of {Money(step)}. "
            "Give a multiple of that, above zero."
        )


def to_minor(micros: int, currency: str) -> int:
    if micros % step_micros(currency):
        raise ValueError(f"Stripe cannot move {Money(micros)} {currency}")
    return micros // _minor_micros(currency)


def from_minor(minor: int, currency: str) -> Money:
    return Money(minor * _minor_micros(currency))


def _minor_micros(currency: str) -> int:
    if currency.upper() in _NO_DECIMALS:
        return MICROS_PER_UNIT
    return MICROS_PER_UNIT // (1000 if currency.upper() in _THREE_DECIMALS else 100)
