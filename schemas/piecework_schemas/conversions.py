"""Changes a simple value's type and unit, or refuses where that would lose its meaning."""

import re
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import NamedTuple

from piecework_schemas.mapping_entries import SimpleType
from piecework_schemas.units import Scale

_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][+-]?\d{1,3})?", re.ASCII)
_TRUTHS = {"true": True, "false": False}
#: Beyond this a float cannot hold every whole number.
_EXACT_INTEGERS = 2**53
_LARGEST = 10**300
_DECIMAL_DIGITS = 100


class Conversion(NamedTuple):
    """The type to reach, and the change of unit on the way."""

    target: SimpleType
    scale: Scale | None

    def apply(self, value: object) -> object:
        """Raises ValueError with the rest of a sentence, which holds nothing of the value."""
        if not isinstance(value, str | int | float):
            raise ValueError("is not a text, a number or a boolean")
        if self.scale:
            return _write(self.scale.apply(_amount(value)), self.target)
        if self.target == "boolean":
            return _truth(value)
        if self.target == "string" and isinstance(value, str | bool):
            return value if isinstance(value, str) else str(value).lower()
        return _write(_amount(int(value) if isinstance(value, bool) else value), self.target)


def _amount(value: str | float) -> Fraction:
    # A float is read by its shortest digits, so 0.1 is a tenth.
    if isinstance(value, int) and not isinstance(value, bool):
        return Fraction(value)
    if not _NUMBER.fullmatch(text := str(value).strip()):
        raise ValueError("is not a number")
    return Fraction(text)


def _truth(value: str | float) -> bool:
    truth = _TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None
    if truth is None and value not in (0, 1, "0", "1"):
        raise ValueError("is neither true nor false")
    return value in (1, "1") if truth is None else truth


def _write(amount: Fraction, target: SimpleType) -> object:
    if amount and not Fraction(1, _LARGEST) <= abs(amount) <= _LARGEST:
        raise ValueError("is too large or too small a number to convert")
    if target == "string":
        return _digits(amount)
    if amount.denominator == 1 and (target == "integer" or abs(amount) <= _EXACT_INTEGERS):
        return amount.numerator
    if target == "integer":
        raise ValueError("does not come to a whole number")
    return float(amount)


def _digits(amount: Fraction) -> str:
    """Every digit of a decimal that ends, and a float's worth of one that does not."""
    exactly = Context(prec=_DECIMAL_DIGITS, traps=[Inexact])
    try:
        return f"{exactly.divide(amount.numerator, amount.denominator):f}"
    except Inexact:
        return f"{Decimal(repr(float(amount))):f}"
