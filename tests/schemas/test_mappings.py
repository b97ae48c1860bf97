import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.fields import FieldProposal
from piecework_schemas.manifests import Capability
from piecework_schemas.mappings import Mapping, MappingError

seeded = settings(derandomize=True, database=None, deadline=None)


def capability(entries, inputs=("a", "b"), outputs=("a", "b")):
    plain = {"id": "x", "description": "x", "price": {"base": 0}, "mapping": entries}
    return wire.convert(plain | {"inputs": inputs, "outputs": outputs}, Capability)


def mapping(entries, kind="number", unit=None):
    def fields(name):
        return FieldProposal(name, "x", {"type": kind}, unit)

    return Mapping(capability(entries), fields)


def test_without_a_mapping_only_declared_fields_pass():
    plain = mapping({})
    assert plain.to_agent({"a": 1, "other": 2}) == {"a": 1}
    assert plain.from_agent({"a": 0, "b": None, "other": 2}) == {"a": 0}


@pytest.mark.parametrize(
    ("entries", "shaped"),
    [
        ({"a": "title"}, {"title": 1, "b": 2}),
        ({"a": "b", "b": "a"}, {"b": 1, "a": 2}),
        ({"a": "x.y", "b": {"path": "x.z"}}, {"x": {"y": 1, "z": 2}}),
        ({"a": "items[2].name", "b": "items[0]"}, {"items": [2, None, {"name": 1}]}),
        ({"a": '["x.y"].First Name', "b": "m[0][0]"}, {"x.y": {"First Name": 1}, "m": [[2]]}),
    ],
)
def test_names_and_paths_translate_both_ways(entries, shaped):
    assert mapping(entries).to_agent({"a": 1, "b": 2}) == shaped
    assert mapping(entries).from_agent(shaped) == {"a": 1, "b": 2}


@seeded
@given(
    st.recursive(
        st.none() | st.integers() | st.text("xy"),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("xyb0"), inner),
        max_leaves=8,
    )
)
def test_any_shape_from_an_agent_gives_declared_outputs_only(data):
    for entries in ({}, {"a": "x[0].y"}):
        output = mapping(entries).from_agent(data)
        assert output.keys() <= {"a", "b"}
        assert None not in output.values()


def test_a_text_is_not_indexed_like_a_list():
    assert mapping({"a": "x[0]"}).from_agent({"x": "text"}) == {}


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        *(({"a": path}, "is not a path") for path in ("x..y", "x.", "[0]", "x[-1]", "x[0]y", " ")),
        ({"a": "x[999999999]"}, "index must be below"),
        ({"a": "x" + ".x" * 40}, "parts at most"),
        ({"a": "b"}, "collide"),
        ({"a": "b.c"}, "collide"),
        ({"a": "x", "b": "x.y"}, "collide"),
        ({"a": "x[0]", "b": "x.y"}, "collide"),
    ],
)
def test_a_capability_refuses_a_mapping_that_cannot_work(entries, cause):
    with pytest.raises(InvalidRequest, match=cause) as caught:
        capability(entries)
    assert '"a"' in caught.value.detail


def test_outputs_may_share_a_path():
    shared = Mapping(capability({"a": "x", "b": "x.y"}, inputs=()), {}.__getitem__)
    assert shared.from_agent({"x": {"y": 1}}) == {"a": {"y": 1}, "b": 1}


@pytest.mark.parametrize(
    ("kind", "unit", "entry", "ours", "theirs"),
    [
        ("number", "kg", {"unit": "g"}, 1.005, 1005),
        ("number", "kg", {"unit": "g", "type": "string"}, 0.0001, "0.1"),
        ("number", "kg", {"unit": "lb"}, 0.45359237, 1),
        ("number", "cm", {"unit": "in"}, 66.04, 26),
        ("integer", "s", {"unit": "min"}, 90, 1.5),
        ("integer", "bytes", {"unit": "mib"}, 3145728, 3),
        ("number", "percent", {"unit": "ratio"}, 7, 0.07),
        ("number", "celsius", {"unit": "fahrenheit"}, 37, 98.6),
        ("number", "celsius", {"unit": "kelvin"}, -273.15, 0),
        ("number", "currency", {"unit": "currency", "type": "string"}, 12.99, "12.99"),
        ("integer", None, {"type": "string"}, 2**70 + 1, str(2**70 + 1)),
        ("string", None, {"type": "integer"}, "42", 42),
        ("boolean", None, {"type": "string"}, False, "false"),
        (["boolean", "null"], None, {"type": "integer"}, True, 1),
    ],
)
def test_units_and_types_convert_exactly_both_ways(kind, unit, entry, ours, theirs):
    converting = mapping({"a": entry}, kind, unit)
    assert wire.encode(converting.to_agent({"a": ours})) == wire.encode({"a": theirs})
    assert wire.encode(converting.from_agent({"a": theirs})) == wire.encode({"a": ours})


@pytest.mark.parametrize(
    ("kind", "unit", "entry", "cause"),
    [
        ("number", "kg", {"unit": "m"}, "measures mass"),
        ("number", "kg", {"unit": "gramms"}, 'Did you mean "grams"'),
        ("number", "currency", {"unit": "percent"}, "not a unit that can be converted"),
        ("number", None, {"unit": "g"}, "with a unit"),
        ("number", "kg", {"unit": "g", "type": "boolean"}, "with a unit"),
        ("array", None, {"type": "string"}, "only a field of type"),
    ],
)
def test_a_conversion_without_meaning_is_refused_when_built(kind, unit, entry, cause):
    with pytest.raises(ValueError, match=f'the mapping of "a": .*{cause}'):
        mapping({"a": entry}, kind, unit)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("integer", 1.5),
        ("number", "abc"),
        ("number", "1,000"),
        ("number", "1e999"),
        ("number", "1e-999"),
        ("number", "1e999999999"),
        ("number", float("nan")),
        ("boolean", 2),
        ("boolean", "maybe"),
        ("string", ["secret"]),
    ],
)
def test_a_value_that_would_lose_meaning_is_refused_without_being_shown(kind, value):
    with pytest.raises(MappingError) as caught:
        mapping({"a": {"type": "string"}}, kind).from_agent({"a": value})
    assert caught.value.field == "a"
    assert str(value) not in str(caught.value)


@seeded
@given(st.integers(-(10**12), 10**12))
def test_whole_grams_survive_a_trip_through_kilograms(grams):
    converting = mapping({"a": {"unit": "kg"}}, "integer", "g")
    assert converting.from_agent(converting.to_agent({"a": grams})) == {"a": grams}
