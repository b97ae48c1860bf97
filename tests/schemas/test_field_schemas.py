import socket

import pytest

from piecework_schemas import limits
from piecework_schemas.field_schemas import FieldSchema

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
    assert schema.fault([{"age": 0}]) == ""
    assert not schema.accepts([{}, {"age": -7}])
    assert schema.fault([{}, {"age": -7}]) == (
        "at [1].age, the value is less than the minimum of 0"
    )
    assert schema.discreet_fault([{}, {"age": -7}]) == (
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
    assert schema.fault(value)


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
    assert 0 < len(schema.fault(large)) <= limits.MESSAGE_CHARS
    assert schema.discreet_fault(small) == schema.discreet_fault(large) != ""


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
    assert "characters at most" in schema.fault(fitting * 5_000)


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
