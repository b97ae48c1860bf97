"""What the shop sells, and for how much. The sizes are invented sample data."""

from decimal import ROUND_HALF_UP, Decimal

from msgspec import Struct

YEARS = range(2018, 2025)
#: By make and model, then from each year on: the inches of the driver's, the passenger's and any
#: rear blade.
VEHICLES: dict[tuple[str, str], dict[int, tuple[int, ...]]] = {
    ("Toyota", "Camry"): {2018: (26, 20)},
    ("Toyota", "Corolla"): {2018: (24, 16), 2020: (28, 21)},
    ("Toyota", "RAV4"): {2018: (25, 16, 12)},
    ("Honda", "Civic"): {2018: (25, 22), 2022: (24, 19)},
    ("Honda", "Accord"): {2018: (24, 19)},
    ("Honda", "CR-V"): {2018: (27, 17, 14)},
    ("Nissan", "Altima"): {2018: (28, 22)},
    ("Ford", "F-150"): {2018: (22, 19)},
    ("Volkswagen", "Golf"): {2018: (24, 18, 11)},
    ("BMW", "X5"): {2018: (24, 21, 13)},
    ("Tesla", "Model 3"): {2018: (25, 21)},
}
SET_PERCENT_OFF = 10
_HAGGLED_PERCENT_OFF = 15
_CENT = Decimal("0.01")


class Quote(Struct, frozen=True):
    make: str
    model: str
    year: int
    inches: tuple[int, ...]
    subtotal: Decimal
    percent_off: int
    total: Decimal


def blade_price(inches: int) -> Decimal:
    if inches <= 20:
        return Decimal("12.99")
    return Decimal("14.99") if inches <= 24 else Decimal("16.99")


def quote(
    make: str | None, model: str | None, year: int | None, haggled: bool | None
) -> Quote | None:
    if not (make and model and year) or (make, model) not in VEHICLES or year not in YEARS:
        return None
    sizes = VEHICLES[make, model]
    inches = sizes[max(first for first in sizes if first <= year)]
    subtotal = sum(map(blade_price, inches), Decimal())
    percent_off = _HAGGLED_PERCENT_OFF if haggled else SET_PERCENT_OFF
    total = (subtotal * (100 - percent_off) / 100).quantize(_CENT, ROUND_HALF_UP)
    return Quote(make, model, year, inches, subtotal, percent_off, total)
