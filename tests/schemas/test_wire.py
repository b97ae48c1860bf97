import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.prices import Price
from piecework_schemas.requests import TaskRequest

seeded = settings(derandomize=True, database=None, deadline=None)
amounts = st.integers(0, 10**15).map(Money)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
requests = st.dictionaries(st.sampled_from(TaskRequest.__struct_fields__), values, max_size=3)


@seeded
@given(amounts, amounts)
def test_money_travels_as_text_and_comes_back_exactly(base, per_second):
    price = Price(base=base, per_second=per_second)
    assert wire.to_plain(price)["base"] == str(base)
    assert wire.decode(wire.encode(price), Price) == price
    assert wire.convert(wire.to_plain(price), Price) == price


@seeded
@given(st.binary() | requests.map(wire.encode))
def test_any_body_is_read_or_refused_briefly_with_the_given_error(body):
    try:
        outcome = wire.decode(body, TaskRequest, InvalidInput)
    except InvalidInput as fault:
        outcome = fault.detail
    assert isinstance(outcome, TaskRequest) or 0 < len(outcome) < 2 * limits.MESSAGE_CHARS


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"capabilty": "a.b"}', '"capabilty" is not a known key. Did you mean "capability"?'),
        (b'{"capability": "a.b", "speed": 2}', 'known key. It belongs under "prefer".'),
        (b'{"capability": "A"}', "capability: expected lower-case words"),
        (b'{"capability": "a\\n"}', "capability: expected lower-case words"),
        (b'{"workflow": [{}]}', 'workflow[0]: "capability" is required.'),
        (b'{"capability": "a", "max_price": "1,000"}', 'max_price: "1,000" is not an amount'),
        (b'{"goal": "\xff"}', "not JSON in UTF-8"),
        (b'{"input": {"a": ' + b"[" * 100_000, "deep at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_its_place_and_its_cause(body, words):
    with pytest.raises(InvalidRequest) as caught:
        wire.decode(body, TaskRequest)
    assert words in caught.value.detail


def test_a_byte_order_mark_is_ignored():
    assert wire.decode(b'\xef\xbb\xbf{"base": 0.1}', Price).base == 100_000


@seeded
@given(
    st.lists(st.booleans(), min_size=limits.NESTING_DEPTH - 3, max_size=limits.NESTING_DEPTH + 3)
)
def test_depth_counts_lists_and_objects_alike(layers):
    value = 1
    for is_list in layers:
        value = [0, value] if is_list else {"a": value}
    assert wire.is_too_deep(value) == (len(layers) > limits.NESTING_DEPTH)


def test_an_empty_allow_is_refused_and_never_sent_by_default():
    with pytest.raises(InvalidRequest, match="leave allow out"):
        wire.decode(b'{"capability": "a", "allow": []}', TaskRequest)
    with pytest.raises(ValueError, match="allow is empty"):
        TaskRequest(capability="a", allow=())
    assert wire.to_plain(wire.decode(b'{"capability": "a"}', TaskRequest)) == {"capability": "a"}
