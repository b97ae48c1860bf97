import socket

import pytest

from piecework_schemas import limits
from piecework_schemas.validation import FieldSchema

PEOPLE = {
    "type": "array",
    "items": {"$ref": "#/$defs/person"},
    "$defs": {"person": {"type": "object", "properties": {"age": {"minimum": 0}}}},
}


def nested(levels, wrap):
    schema = {}
    for _ in range(levels):
        schema = wrap(schema)
    return schema


def chained(levels, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{levels}": {}}}


def test_a_fault_names_the_place_in_the_value_and_the_rule():
    schema = FieldSchema(PEOPLE)
    assert schema.schema == PEOPLE
    assert schema.accepts([{"age": 0}])
    assert schema.faults([{"age": 0}])[0] == ""
    assert not schema.accepts([{}, {"age": -7}])
    assert schema.faults([{}, {"age": -7}])[0] == (
        "at [1].age, the value is less than the minimum of 0"
    )
    assert schema.faults([{}, {"age": -7}])[1] == (
        "the value breaks the rule minimum: 0 in its schema's $defs.person.properties.age"
    )


@pytest.mark.parametrize(
    ("form", "good", "bad"), [("date", "2026-02-28", "2026-02-30"), ("email", "a@b.example", "a")]
)
def test_formats_are_checked(form, good, bad):
    schema = FieldSchema({"type": "string", "format": form})
    assert schema.accepts(good)
    assert not schema.accepts(bad)


@pytest.mark.parametrize("value", [{1}, b"x", "\ud800", float("nan"), object()], ids=type)
def test_what_is_not_json_is_not_accepted(value):
    schema = FieldSchema({"type": ["string", "number", "array"], "minLength": 1})
    assert not schema.accepts(value)
    assert schema.faults(value)[0]


@pytest.mark.parametrize(
    ("rules", "make"),
    [
        ({"maxLength": 3}, lambda text: text),
        ({"enum": ["a"]}, lambda text: text),
        ({"anyOf": [{"type": "null"}, {"maxLength": 1}]}, lambda text: text),
        ({"additionalProperties": False, "properties": {"a": {}}}, lambda text: {text: 1}),
        ({"additionalProperties": {"type": "string"}}, lambda text: {text: 1}),
        ({"unevaluatedProperties": False}, lambda text: {text: 1}),
        ({"propertyNames": {"maxLength": 1}}, lambda text: {text: 1}),
        ({"patternProperties": {"^s": {"type": "null"}}}, lambda text: {text: 1}),
        ({"items": {"type": "null"}}, lambda text: [None] * min(len(text), 99) + [text]),
        ({"required": ["a", "secret"]}, lambda text: {"a" if len(text) < 9 else "secret": 1}),
    ],
)
def test_faults_are_short_and_discreet_ones_do_not_depend_on_the_value(rules, make):
    schema, small, large = FieldSchema(rules), make("secret"), make("s" * 5_000_000)
    assert 0 < len(schema.faults(large)[0]) <= limits.MESSAGE_CHARS
    assert schema.faults(small)[1] == schema.faults(large)[1] != ""


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "at type, a type is one of string"),
        ({"minLength": -1}, "at minLength"),
        ({"anyOf": 3}, "at anyOf"),
        ({"pattern": "("}, "pattern is malformed"),
        ({"pattern": r"(a+)\1"}, "back-reference"),
        ({"pattern": "((a{100}){100}){100}"}, "too large"),
        ({"$ref": "#"}, "back to itself"),
        ({"$ref": "#/x", "x": {"not": {"$ref": "#/%78"}}}, "back to itself"),
        ({"$ref": "#/a%2Fb", "a/b": {}, "a": {"b": {"$ref": "#"}}}, "must point within"),
        ({"$ref": "#/$defs/absent"}, "points at nothing"),
        ({"$dynamicAnchor": "a", "$dynamicRef": "#a"}, "not supported"),
        ({"items": {"$id": "urn:other", "$ref": "#"}}, "not supported"),
        ({"pattern": "(?i)" + r"\p{Any}" * 7_000}, "no flags"),
        ({"pattern": "^(?=(a+)+$)"}, "look-around"),
        ({"allOf": [{"pattern": "a"}] * (limits.SCHEMA_PATTERNS + 1)}, "patterns"),
        (chained(12, lambda link: {"allOf": [link, link]}), "parts"),
        (chained(500, lambda link: link), "deep at most"),
        (nested(12, lambda inner: {"allOf": [inner], "unevaluatedItems": False}), "parts"),
        (nested(5_000, lambda inner: {"not": inner}), "deep at most"),
        ({"description": "x" * 100_000}, "bytes at most"),
        ({"const": object()}, "not a JSON Schema"),
    ],
)
def test_a_bad_schema_is_refused_in_plain_words(schema, cause):
    with pytest.raises(ValueError, match=cause):
        FieldSchema(schema)


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_nothing_is_fetched(keyword, tmp_path):
    file = tmp_path / "schema.json"
    file.write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in (file.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/schema"):
            with pytest.raises(ValueError, match=r"not fetched|Unknown meta-schema"):
                FieldSchema({keyword: address})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_pattern_never_backtracks():
    assert not FieldSchema({"pattern": "^(a+)+$"}).accepts("a" * 1_000_000 + "!")


def test_a_costly_pattern_checks_only_so_much_text():
    schema, fitting = FieldSchema({"pattern": "[ab]*a[ab]{500}c"}), "a" * 501 + "c"
    assert schema.accepts(fitting)
    assert not schema.accepts(fitting * 5_000)
    assert "too large to be checked" in schema.faults(fitting * 5_000)[0]


#: Unbounded, the validator spends from seconds to hours on each.
DEMANDING = {
    "many rules": ({"items": {"allOf": [{"minimum": 0}] * 900}}, 0),
    "many passes": ({"allOf": [{"contains": {"maximum": 0}}] * 400}, 0),
    "many branches": ({"items": {"anyOf": [{"const": n} for n in range(900, -1, -1)]}}, 0),
    "long enum": ({"items": {"enum": [[n] for n in range(8_000, -1, -1)]}}, [0]),
    "long constant": ({"items": {"not": {"const": 10**4_000}}}, 0),
    "tiny divisor": ({"items": {"multipleOf": 1e-300}}, 1e300),
    "tiny numbers": ({"items": {"not": {"enum": [1, 2, 3]}}}, 1e-300),
    "unevaluated": (nested(7, lambda inner: {"anyOf": [inner], "unevaluatedItems": {}}), 0),
    "stacked counts": ({"items": {"pattern": "a[ab]{20}{20}{4}c"}}, "a"),
    "anchored pattern": ({"items": {"pattern": "^(?:a?){900}a{900}$"}}, "a" * 20),
}


@pytest.mark.parametrize("case", DEMANDING)
def test_a_demanding_schema_refuses_a_long_list_unread(case):
    schema, item = FieldSchema(DEMANDING[case][0]), DEMANDING[case][1]
    assert "too large" not in schema.faults([item] * 3)[0]
    assert not schema.accepts([item] * 50_000)
    assert "too large to be checked" in schema.faults([item] * 50_000)[0]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"items": {"type": "number", "minimum": -1, "maximum": 1}}, [0.123456789] * 400_000),
        ({"items": {"pattern": "^[a-z0-9-]+$"}, "uniqueItems": True}, ["a" * 5_000_000]),
        (PEOPLE, [{"age": 30, "name": "Ada Lovelace"}] * 150_000),
    ],
    ids=["vectors", "text", "records"],
)
def test_an_ordinary_schema_takes_the_largest_input(schema, value):
    assert FieldSchema(schema).accepts(value)


def test_the_faults_of_every_branch_are_not_collected_from_a_large_value():
    schema = FieldSchema({"anyOf": [{"items": {"type": "string"}}, {"type": "null"}]})
    assert "breaks the rule anyOf" in schema.faults([0] * 1_000)[0]
    assert "too large to say which" in schema.faults([0] * 500_000)[0]
    assert schema.faults(["a"] * 500_000)[0] == ""


def test_items_are_told_apart_as_json_tells_them():
    schema = FieldSchema({"uniqueItems": True})
    assert schema.accepts([1, True, "1", [1], {"a": 1}, 1.5, None, 0, False])
    assert schema.accepts([10**30 + n for n in range(100_000)])
    for twins in ([1, 1.0], [[2.0], [2]], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]):
        assert schema.faults(twins)[0] == "the value has an item twice"
        assert FieldSchema({"uniqueItems": False}).accepts(twins)


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        ({}, False),
        ({"type": "string"}, False),
        ({"type": "array", "items": {"minLength": 0}}, False),
        ({"minLength": 1}, False),
        ({"minLength": 0}, True),
        ({"minItems": 0}, True),
        ({"minProperties": 0}, True),
        ({"type": ["string", "null"]}, True),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, True),
    ],
)
def test_empty_is_allowed_only_where_the_schema_says_so(schema, allowed):
    assert FieldSchema(schema).allows_empty is allowed
