from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_metering.rating import Usage, allowance, ceiling, full_allowance, least_charge, rate
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.prices import Meter, Price

amounts = st.one_of(st.just(0), st.integers(0, 10**7)).map(Money)
meters = st.builds(Meter, amounts, st.integers(50, 10**5), st.integers(1, 1000), st.integers(0, 50))
prices = st.builds(
    Price,
    amounts,
    st.integers(0, 60),
    st.integers(0, 20),
    amounts,
    amounts,
    st.dictionaries(st.sampled_from("ab"), meters),
)
capabilities = st.builds(
    Capability,
    id=st.just("a"),
    description=st.just("a"),
    inputs=st.just(()),
    outputs=st.just(("text",)),
    timeout_seconds=st.floats(0.001, 3600),
    max_tool_calls=st.integers(0, 200),
    price=prices,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(capabilities, st.floats(0, 1))
def test_an_allowance_never_costs_more_than_its_share_and_wastes_little(capability, fraction):
    price, most = capability.price, ceiling(capability)
    share = least_charge(price) + int((most - least_charge(price)) * fraction)

    allowed = allowance(capability, share)

    one_of_each = [price.per_second, price.per_tool_call, *(m.price for m in price.meters.values())]
    assert 0 <= share - rate(price, allowed).total <= sum(one_of_each)
    assert min(allowed.elapsed_ms, *allowed.meters.values(), 1) > 0
    assert allowed == allowed.within(full_allowance(capability))
    assert allowance(capability, most) == full_allowance(capability)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    capabilities, st.floats(0, 1), st.integers(0, 10**6), st.integers(0, 200), st.integers(0, 999)
)
def test_a_share_that_covers_the_usual_usage_allows_all_of_it(capability, fraction, ms, calls, n):
    price = capability.price
    usual = Usage(ms, calls, {"a": n}).within(full_allowance(capability))
    least = least_charge(price, usual)
    share = least + int((ceiling(capability) - least) * fraction)

    allowed = allowance(capability, share, usual)

    assert usual.within(allowed) == usual
    assert rate(price, allowed).total <= share
