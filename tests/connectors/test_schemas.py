"""Foreign schemas become ones that the dictionary accepts, and are only ever loosened."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema_rs import Draft202012Validator

from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.manifests import path_of
from piecework_schemas.validation import FieldSchema
from tests.harness.web_apis import by_path, required

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def record(*needed, **properties):
    return {"type": "object", "properties": properties} | (
        {"required": [*needed]} if needed else {}
    )


def plain(schema):
    return FieldSchema(Schemas(schema).plain(schema)).schema


def fields(schema):
    return Schemas(schema).fields(schema)


@pytest.mark.parametrize(
    ("reference", "definitions"),
    [
        ("#/$defs/a~1b~0c", {"a/b~c": WHOLE}),
        ("#/$defs/Page%C2%ABa%20b%C2%BB", {"Page«a b»": WHOLE}),
        ("#/$defs/100%25", {"100%25": WHOLE}),
        ("#/$defs/a/anyOf/1", {"a": {"anyOf": [TEXT, WHOLE]}}),
        ("#/$defs/a", {"a": ref("b"), "b": WHOLE}),
        ("#count", {"a": WHOLE | {"$anchor": "count"}}),
        ("urn:count", {"a": WHOLE | {"$id": "urn:count"}}),
        ("#/definitions/inner", {"pasted": {"definitions": {"inner": WHOLE}}}),
    ],
)
def test_a_reference_is_found_however_it_is_spelled(reference, definitions):
    assert plain({"$ref": reference, "$defs": definitions}) == WHOLE


def test_what_stands_beside_a_reference_is_kept():
    schema = ref("a") | {"description": "Near.", "maximum": 5, "nullable": True}
    assert plain(schema | {"$defs": {"a": WHOLE | {"description": "Far.", "minimum": 1}}}) == {
        "type": ["integer", "null"],
        "minimum": 1,
        "maximum": 5,
        "description": "Near.",
    }


def test_a_reference_that_leads_nowhere_or_away_allows_anything_and_is_named():
    references = ["#/$defs/missing", "other.yaml#/a", "https://schemas.invalid/a.json"]
    schema = record(**{f"p{n}": {"$ref": each} for n, each in enumerate(references)})
    schemas = Schemas(schema)
    assert [field.schema for field in schemas.fields(schema)] == [{}, {}, {}]
    assert schemas.unresolved == set(references)


def test_a_type_that_holds_itself_is_cut_where_it_comes_round():
    node = record("name", name=TEXT, child=ref("node"))
    assert plain(ref("node") | {"$defs": {"node": node}}) == record(
        "name", name=TEXT, child={"type": "object"}
    )
    assert plain(ref("a") | {"$defs": {"a": {"allOf": [ref("b")]}, "b": ref("a")}}) == {}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        (
            {"items": [TEXT], "additionalItems": False},
            {"type": "array", "prefixItems": [TEXT], "items": False},
        ),
        ({"enum": ["a"], "nullable": True}, {"type": ["string", "null"], "enum": ["a", None]}),
        ({"anyOf": [WHOLE, {"type": "null"}]}, {"type": ["integer", "null"]}),
        ({"oneOf": [WHOLE, TEXT]}, {"type": ["integer", "string"], "anyOf": [WHOLE, TEXT]}),
        ({"const": 3}, {"type": "integer", "enum": [3]}),
        ({"type": "INT", "format": "int64", "x-own": 1, "$schema": "urn:other"}, WHOLE),
        ({"type": "string", "format": "file"}, TEXT),
        ({"type": "integer", "enum": ["1"], "minimum": "1"}, WHOLE),
        ({"properties": {"a": TEXT | {"required": True}}}, record("a", a=TEXT)),
        ({"properties": {"id": "str", "$ref": TEXT}}, record(id=TEXT, **{"$ref": TEXT})),
    ],
)
def test_drafts_and_dialects_are_made_one(written, expected):
    assert plain(written) == expected


@pytest.mark.parametrize("pattern", ["(?=a)b", r"(a)\1", "[", "(a{999}){999}b+", "/^a$/i"])
def test_a_pattern_that_cannot_be_run_is_dropped(pattern):
    assert plain(TEXT | {"pattern": pattern}) == TEXT
    assert plain(TEXT | {"pattern": "^a+$"}) == TEXT | {"pattern": "^a+$"}


def test_many_patterns_do_not_shrink_the_largest_value():
    schema = record(**{f"p{n}": TEXT | {"pattern": f"^[a-z]+{n}$"} for n in range(300)})
    assert FieldSchema(plain(schema)).accepts({"other": "x" * 500_000})


def test_required_properties_stay_named_through_all_of_and_one_of():
    base = record("id", id=WHOLE) | {"additionalProperties": False}
    cat = record("kind", "lives", kind={"const": "cat"}, lives=WHOLE)
    dog = record("kind", "bark", kind={"const": "dog"}, bark=TEXT)
    schema = {"allOf": [ref("base"), {"oneOf": [cat, dog]}], "$defs": {"base": base}}
    found = by_path(fields(schema))
    assert required(found.values()) == {"id": "integer", "kind": "string"}
    assert found.keys() == {"id", "kind", "lives", "bark"}
    kind = FieldSchema(found["kind"].schema)
    assert [kind.accepts(each) for each in ("cat", "dog", "cow")] == [True, True, False]
    assert FieldSchema(plain(schema)).accepts({"id": 1, "kind": "cat", "lives": 9})


def test_properties_that_travel_the_other_way_are_hidden_at_any_depth():
    user = record("id", "name", id=WHOLE | {"readOnly": True}, name=TEXT)
    schema = record("id", id=user["properties"]["id"], owner=user)
    [owner] = Schemas(schema, hidden="readOnly").fields(schema)
    assert owner.schema == record("name", name=TEXT)


def test_any_name_gets_a_path_that_leads_to_it():
    names = ["plain", "a.b", "ids[]", " padded "]
    schema = record(**dict.fromkeys([*names, 'quo"te'], TEXT))
    found = Schemas(schema).fields(schema, "body")
    assert [path_of("f", {"f": each.path}) for each in found] == [("body", n) for n in names]
    with pytest.raises(InvalidRequest, match="cannot stand in a mapping"):
        fields(schema | {"required": ['quo"te']})


def test_a_schema_past_the_limits_loses_its_deepest_parts():
    deep = WHOLE
    for _ in range(200):
        deep = record(inner=deep, count=WHOLE)
    wide = record(**{f"p{n}": record(**{f"q{m}": TEXT for m in range(100)}) for n in range(100)})
    wordy = record(**{f"p{n}": {"enum": [f"{m:0200}" for m in range(50)]} for n in range(100)})
    assert not FieldSchema(plain(deep)).accepts({"inner": {"inner": {"count": "one"}}})
    assert not FieldSchema(plain(wide)).accepts({"p99": 1})
    assert plain(wordy)["properties"]["p99"] == TEXT
    many = fields(record("p299", **{f"p{n}": TEXT for n in range(300)}))
    assert (len(many), many[-1].name) == (limits.FIELDS_PER_CAPABILITY, "p299")


@pytest.mark.parametrize("keyword", ["properties", "allOf", "anyOf"])
def test_a_reference_bomb_is_refused(keyword):
    def level(number):
        inner = [ref(number + 1) for _ in range(9)]
        return {
            keyword: dict(zip("abcdefghi", inner, strict=True))
            if keyword == "properties"
            else inner
        }

    definitions = {str(number): level(number) for number in range(30)} | {"30": TEXT}
    with pytest.raises(InvalidRequest, match="references that multiply"):
        fields(record(a=ref(0)) | {"$defs": definitions})


def test_types_that_all_refer_to_one_another_are_no_bomb():
    names = [f"t{n}" for n in range(40)]
    definitions = {name: record(**{other: ref(other) for other in names}) for name in names}
    assert plain(ref("t0") | {"$defs": definitions})["properties"].keys() == set(names)


def test_references_with_descriptions_share_their_targets():
    names = [f"t{n}" for n in range(130)]
    definitions = {
        name: record(**{other: ref(other) | {"description": name} for other in names})
        for name in names
    }
    schemas = Schemas({"$defs": definitions}, parts_per_field=0)
    for name in names:
        assert schemas.fields(ref(name))[-1].description == name


NAMES = st.sampled_from("abc")
KEYWORDS = st.sampled_from(
    sorted(
        {"$ref", "type", "enum", "const", "properties", "required", "items", "prefixItems", "allOf"}
        | {"anyOf", "oneOf", "pattern", "format", "additionalProperties", "minimum", "minLength"}
        | {"exclusiveMinimum", "nullable", "default", "description", "a"}
    )
)
SCALARS = st.sampled_from([None, True, False, 0, -1, 1.5, "", "a", "#", "string", "#/a", "(", "\0"])
NONSENSE = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=6,
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, 1.5, "", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=4,
)
SOUND = st.recursive(
    st.sampled_from([{}, TEXT, WHOLE, {"type": "null"}, {"minimum": 1}, {"enum": [0, "a", None]}]),
    lambda inner: st.one_of(
        st.builds(lambda n, p: record(*n, **p), st.sets(NAMES), st.dictionaries(NAMES, inner)),
        st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
        st.dictionaries(
            st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=3)
        ),
        st.fixed_dictionaries({"not": inner}),
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.dictionaries(KEYWORDS, NONSENSE, max_size=5))
def test_any_nonsense_becomes_a_usable_schema(schema):
    assert "$ref" not in plain(schema)


@settings(derandomize=True, database=None, max_examples=80, deadline=None)
@given(SOUND, st.lists(VALUES, min_size=4, max_size=8), st.integers(0, 12))
def test_no_value_is_refused_that_the_author_allows(schema, values, parts):
    loosened = FieldSchema(Schemas(schema, parts_per_field=parts).plain(schema))
    assert all(map(loosened.accepts, filter(Draft202012Validator(schema).is_valid, values)))
