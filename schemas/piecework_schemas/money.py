"""Amounts: whole micro-units in the code and the books, decimal strings everywhere else."""

import json
import re
from decimal import Decimal
from typing import Self

from piecework_schemas import limits
from piecework_schemas.errors import quoted

MICROS_PER_UNIT = 1_000_000
_PLACES = 6
_DECIMAL = re.compile(r"[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_AS_PRINTED = re.compile(r"-?\d{1,30}\.\d{6}", re.ASCII)


class Money(int):
    """A whole number of micro-units. It prints, and travels, as a decimal with six places."""

    __slots__ = ()

    @classmethod
    def parse(cls, amount: object) -> Self:
        """Read an amount in currency units, such as `"0.10"`, exactly or not at all."""
        if isinstance(amount, cls):
            return amount
        if isinstance(amount, str) and _AS_PRINTED.fullmatch(amount):
            return cls(amount.replace(".", ""))
        text = str(amount).strip()
        if not isinstance(amount, str | int | float | Decimal) or not _DECIMAL.fullmatch(text):
            raise ValueError(
                f"{_shown(amount)} is not an amount. Write digits and a point, "
                'with no symbol or separator, such as "1000.50"'
            )
        numerator, denominator = Decimal(text).as_integer_ratio()
        micros, remainder = divmod(numerator * MICROS_PER_UNIT, denominator)
        if remainder:
            raise ValueError(f"{quoted(text)} has more than {_PLACES} decimal places")
        return cls(micros)

    def __str__(self) -> str:
        units, micros = divmod(abs(self), MICROS_PER_UNIT)
        return f"{'-' if self < 0 else ''}{units}.{micros:06d}"

    def __repr__(self) -> str:
        return f'Money.parse("{self}")'

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


ZERO = Money(0)


def _shown(value: object) -> str:
    """In JSON's words rather than Python's."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return quoted(str(value).strip())


def stated(name: str, amount: object) -> Money:
    """An amount from a Python program. Arithmetic on `Money` gives a plain count of micro-units,
    which would be read as a million times as much, so no plain number is taken.
    """
    if not isinstance(amount, Money | Decimal | str):
        raise ValueError(
            f'{name} is the plain number {amount!r}. Give text such as "0.05" or a Decimal; '
            "or, for the result of arithmetic on amounts, Money(result)"
        )
    return Money.parse(amount)


def require_payable(name: str, amount: Money) -> None:
    """Refuse what cannot be a price, a cap or a credit. Balances may be anything."""
    if amount < 0:
        raise ValueError(f"{name} is {amount}, but cannot be negative")
    if amount > limits.AMOUNT_UNITS * MICROS_PER_UNIT:
        raise ValueError(f"{name} is above the limit of {limits.AMOUNT_UNITS:,}")


def require_positive(name: str, amount: Money) -> None:
    require_payable(name, amount)
    if not amount:
        raise ValueError(f"{name} must be above 0")


def basis_points(name: str, percent: Decimal) -> int:
    """A percentage in hundredths, exactly."""
    if not (percent.is_finite() and 0 <= percent <= 100 and not percent * 100 % 1):
        raise ValueError(f"{name} must be 0 to 100, with two decimals at most")
    return int(percent * 100)


def in_words(micros: int, currency: str) -> str:
    """For a sentence: the exact amount with no zeros beyond the cents, and its currency."""
    units, _, places = str(Money(micros)).partition(".")
    return f"{units}.{places.rstrip('0').ljust(2, '0')} {currency}"
