from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_schemas import limits
from piecework_schemas.money import Money, require_payable

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(st.integers(-(10**20), 10**20))
def test_an_amount_reads_back_from_its_six_places(micros):
    text = str(Money(micros))
    assert Decimal(text) == Decimal(micros).scaleb(-6)
    assert len(text.partition(".")[2]) == 6
    assert Money.parse(text) == micros
    assert f"{Money(micros)}" == text


@seeded
@given(st.integers(0, 10**15))
def test_a_float_is_read_by_its_shortest_digits(micros):
    assert Money.parse(float(str(Money(micros)))) == micros


@seeded
@given(st.integers(0, 10**12), st.integers(1, 9))
def test_a_seventh_place_is_refused_rather_than_rounded(micros, digit):
    with pytest.raises(ValueError, match="decimal places"):
        Money.parse(f"{Money(micros)}{digit}")


@pytest.mark.parametrize(
    "amount", ["1,000", "$1", "", "1_0", "NaN", "1e999", "١", True, None, [1], float("inf")]
)
def test_what_is_not_an_amount_is_refused(amount):
    with pytest.raises(ValueError, match="not an amount"):
        Money.parse(amount)


def test_only_amounts_from_zero_to_the_limit_are_payable():
    most = Money.parse(limits.AMOUNT_UNITS)
    require_payable("base", Money(0))
    require_payable("base", most)
    with pytest.raises(ValueError, match="negative"):
        require_payable("base", Money(-1))
    with pytest.raises(ValueError, match="above the limit"):
        require_payable("base", Money(most + 1))
