from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_schemas import limits, wire
from piecework_schemas.documents.reader import read_document, syntax_of
from piecework_schemas.errors import InvalidManifest, TooLarge
from piecework_schemas.fields import FieldProposal
from piecework_schemas.manifests import Manifest
from piecework_schemas.workflows import Workflow

YAML = """\
name: page-reader
version: 1.10
description: Reads café menus.
capabilities:
  - id: page.extract
    description: Reads a page.
    inputs: [page_html]
    outputs: [page_title]
    price:
      base: 0.10
"""
JSON = """\
{
  "name": "page-reader",
  "version": 1.10,
  "description": "Reads café menus.",
  "capabilities": [{
    "id": "page.extract",
    "description": "Reads a page.",
    "inputs": ["page_html"],
    "outputs": ["page_title"],
    "price": {"base": 0.10}
  }]
}
"""
TOML = """\
name = "page-reader"
version = 1.10
description = "Reads café menus."
[[capabilities]]
id = "page.extract"
description = "Reads a page."
inputs = ["page_html"]
outputs = ["page_title"]
[capabilities.price]
base = 0.10
"""
SAMPLES = {"yaml": YAML, "json": JSON, "toml": TOML}
CAPABILITY = {
    "id": "page.extract",
    "description": "Reads a page.",
    "inputs": ["page_html"],
    "outputs": ["page_title"],
    "price": {"base": "0.100000"},
}
CLEAN = wire.convert(
    {
        "name": "page-reader",
        "version": "1.10",
        "description": "Reads café menus.",
        "capabilities": [CAPABILITY],
    },
    Manifest,
)
SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "comments": lambda text: ("# a = {b: c}\n\n" + text.replace("\n", " # it's\n")).encode(),
    "code fence": lambda text: f"```text\n{text}```\n".encode(),
}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def read(text, kind=Manifest, syntax=None):
    data = text if isinstance(text, bytes) else text.encode()
    return read_document(data, kind, InvalidManifest, syntax=syntax)


def refusal(text, kind=Manifest, syntax=None):
    with pytest.raises(InvalidManifest) as caught:
        read(text, kind, syntax)
    return caught.value.detail


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("syntax", SAMPLES)
def test_a_saved_file_reads_like_a_clean_one(syntax, way):
    data = SAVED[way](SAMPLES[syntax])
    assert read(data) == read(data, syntax=syntax) == CLEAN


def test_the_manuals_example_is_a_manifest(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/manifests.md").read_text(encoding="utf-8")
    example = manual.partition("```yaml\n")[2].partition("```")[0]
    assert read(example).capabilities[0].timeout_seconds == 120


def test_json_may_have_tabs_comments_and_trailing_commas():
    text = "// one\n/* two */" + JSON.replace("  ", "\t").replace("}]", "},], // three")
    assert read(text) == CLEAN


@pytest.mark.parametrize("syntax", SAMPLES)
def test_a_price_keeps_digits_that_a_float_would_lose(syntax):
    assert "decimal places" in refusal(SAMPLES[syntax].replace("0.10", "0.10000000000000000001"))


@pytest.mark.parametrize("word", ["no", "on", "true", "2026-01-02", "1e3", "010", "12:30"])
def test_what_yaml_would_convert_stays_text_where_text_is_wanted(word):
    assert read(YAML.replace("Reads café menus.", word)).description == word


def test_yes_is_true_where_a_boolean_is_wanted():
    assert read(YAML + "accepts_checks: yes\n").accepts_checks is True


@pytest.mark.parametrize(
    "text",
    [
        "name: a\ndescription: b\nschema: {enum: [1.10, 2, no, 2026-01-02, true]}",
        '{"name":"a","description":"b","schema":{"enum":[1.10,2,"no","2026-01-02",true]}}',
        'name="a"\ndescription="b"\nschema.enum=[1.10, 2, "no", 2026-01-02, true]',
    ],
)
def test_untyped_values_are_ordinary_json(text):
    values = read(text, FieldProposal).schema["enum"]
    assert values == [1.1, 2, "no", "2026-01-02", True]
    assert [type(value) for value in values] == [float, int, str, str, bool]


@pytest.mark.parametrize(
    "text",
    [
        "name: a\nschema: {}\ndescription: |-\n  Prix\xa0:\xa05\n  \xa0\xa0-\xa0TTC\n",
        'name = "a"\nschema = {}\ndescription = """\nPrix\xa0:\xa05\n\xa0\xa0-\xa0TTC"""',
        '{"name": "a", "schema": {},\n"description": "Prix\xa0:\xa05\\n\xa0\xa0-\xa0TTC"}',
    ],
)
def test_a_no_break_space_within_a_text_is_kept(text):
    assert read(text, FieldProposal).description == "Prix\xa0:\xa05\n\xa0\xa0-\xa0TTC"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("{type: string, enum: [01, 02, 10]}", {"enum": ["01", "02", "10"]}),
        ("{enum: [01, 02, 10]}", {"enum": ["01", "02", "10"]}),
        ("{type: integer, enum: [01, 02, 10]}", {"enum": [1, 2, 10]}),
        ("{enum: [1.10, true, ~], type: [string, 'null']}", {"enum": ["1.10", "true", None]}),
        ("{type: [string, number], enum: [a, 10]}", {"enum": ["a", 10]}),
        ("{type: string, const: 1e3, default: 1e3}", {"const": "1e3", "default": "1e3"}),
        ("{type: boolean, default: no}", {"default": False}),
        ("{type: array, items: {type: string}, default: [10]}", {"default": ["10"]}),
        ("{items: {type: string, const: 10}}", {"items": {"type": "string", "const": "10"}}),
        ("{a: &a [10], type: string, enum: *a}", {"a": [10], "enum": ["10"]}),
    ],
)
def test_a_schemas_own_values_have_its_type(written, meant):
    schema = read(f"name: a\ndescription: b\nschema: {written}", FieldProposal).schema
    assert repr({key: schema[key] for key in meant}) == repr(meant)


def test_a_price_may_be_its_base_and_a_list_of_names_its_only_one():
    assert read(YAML.replace("\n      base:", "").replace("[page_html]", "page_html")) == CLEAN
    assert read(JSON.replace('{"base": 0.10}', "0.10")) == CLEAN
    assert read(TOML.replace("[capabilities.price]\nbase", "price")) == CLEAN
    assert "not an amount" in refusal(YAML.replace("\n      base: 0.10", " $0.10"))


def test_a_word_from_a_fixed_set_may_be_in_any_case():
    more = "runtime: {kind: HTTP, url: 'https://a.example/B'}\nvisibility: Private\n"
    manifest = wire.to_plain(read(YAML + more))
    assert manifest["runtime"] == {"kind": "http", "url": "https://a.example/B"}
    assert manifest["visibility"] == "private"


def test_an_empty_key_means_its_default():
    assert read(YAML + "    requires:\n    mapping:\n    timeout_seconds:\nruntime:\n") == CLEAN


def test_null_is_a_value_where_any_value_will_do():
    text = "steps:\n- capability: a.b\n  input: {x: 007}\n  when: {field: input.x, equals: null}"
    (step,) = read(text, Workflow).steps
    assert (step.input, step.when.equals) == ({"x": "007"}, None)


def test_anchors_and_merges_are_followed():
    text = YAML.replace("  - id", "  - &first\n    id") + "  - {<<: *first, id: page.other}\n---\n"
    first, second = read(text).capabilities
    assert (second.id, second.price) == ("page.other", first.price)


PRICE = "line 10: capabilities[0].price"


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (YAML.replace("0.10", "1,000"), f"{PRICE}.base", "not an amount"),
        (YAML.replace("base: 0.10", "{base: 1,000}"), f"{PRICE}.base", "comma"),
        (JSON.replace("0.10", "1,000"), f"{PRICE}.base", "comma"),
        (TOML.replace("0.10", "1,000"), f"{PRICE}.base", "comma"),
        (YAML.replace("0.10", "$0.10"), f"{PRICE}.base", "no symbol"),
        (JSON.replace("0.10", "$0.10"), f"{PRICE}.base", '"$0.10"'),
        (TOML.replace("0.10", "$0.10"), "line 10", "$0.10"),
        (YAML.replace("0.10", "1_000"), f"{PRICE}.base", "separator"),
        (YAML + "    mapping: {page_title: “title”}", "line 11", "curly"),
        (JSON.replace("0.10", "“0.10”"), f"{PRICE}.base", "curly"),
        (TOML.replace("0.10", "“0.10”"), f"{PRICE}.base", "curly"),
        (
            TOML.replace('"page_html"', '\n"a", # ]\n"B"'),
            "line 9: capabilities[0].inputs[1]",
            "lower",
        ),
        (YAML.replace("base", "bsae"), PRICE, 'Did you mean "base"?'),
        (JSON.replace("base", "bsae"), PRICE, 'Did you mean "base"?'),
        (TOML.replace("base", "bsae"), PRICE, 'Did you mean "base"?'),
        (YAML + "      base: 1", "line 11: capabilities[0].price", "also on line 10"),
        (JSON.replace("0.10", '0.10, "base": 1'), PRICE, "repeated"),
        (TOML + "base = 1\n", "line 11: capabilities[0].price.base", "repeated"),
        (YAML.replace("0.10", ""), f"{PRICE}.base", "needs a value"),
        (YAML.replace("0.10", "-1"), "line 9: capabilities[0].price", "negative"),
        (TOML.replace("0.10", "inf"), f"{PRICE}.base", "finite"),
        (YAML.replace("[page_html]", "[a, B]"), "line 7: capabilities[0].inputs[1]", "lower-case"),
        (TOML + "[[capabilities]]\nid = 'A'", "line 12: capabilities[1].id", "lower-case"),
        (YAML + "    checks:\n      page_title: {min: x}", "line 12", "checks.page_title.min"),
        (YAML + "    mapping: {page_title: {type: text}}", "line 11", "one of: boolean, integer"),
        (YAML + "runtime: {kind: HTTPS}", "line 11: runtime", "one of: a2a, apify, http"),
        (YAML.replace("      base", "\tbase"), "line 10", "not tabs"),
        (YAML.replace("Reads a page.", "Note: reads"), "line 6", "quotes"),
        (YAML + "---\n" + YAML, "line 12", "second document"),
        (YAML.replace("1.10", "!!python/name:os.getcwd x"), "line 2: version", "is a tag"),
        (YAML.encode("cp1252"), "line 3", "UTF-8"),
        (YAML.encode("utf-16-le").replace(b"\xe9", b"e"), "line 1", "byte-order mark"),
        (YAML.replace("      base", "\xa0" * 6 + "base"), "line 10", "no-break space"),
        (YAML.replace("      base", "    \xa0\xa0base"), "line 10: capabilities[0]", "no-break"),
        (YAML.replace("base: ", "base:\xa0"), PRICE, "no-break space"),
        (YAML.replace("version: ", "version:\xa0"), "line 2", "no-break space"),
        (TOML.replace("base = ", "base\xa0= "), "line 10: capabilities[0].price", "no-break"),
        (JSON.replace("café", "\\u0000"), "line 4: description", "U+0000"),
        (JSON.replace("café", "\\ud800"), "line 4: description", "bad escape"),
        ("# nothing\n", "line 1", "empty"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_fault_names_its_line_its_path_and_its_cause(text, place, cause):
    detail = refusal(text)
    assert detail.startswith(f"{place}: ")
    assert cause in detail


def test_a_document_past_the_size_limit_is_too_large():
    with pytest.raises(TooLarge):
        read(YAML + "#" * limits.DOCUMENT_BYTES)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
PAST_A_LIMIT = {
    "alias bomb": (BOMB, "yaml", "values at most"),
    "alias chain": (CHAIN, "yaml", "deep at most"),
    "alias loop": ("a: &a [*a]", "yaml", "anchor"),
    "long alias": (
        f"a: &a {'x' * (limits.DOCUMENT_BYTES // 2)}\nb: [*a, *a, *a]",
        "yaml",
        "characters at most",
    ),
    "deep YAML": ("- " * 400_000, "yaml", "deep at most"),
    "deep YAML in brackets": ("[" * 500_000, "yaml", "nest"),
    "deep JSON": ("[" * 500_000, "json", "deep at most"),
    "deep TOML": ("a = " + "[" * 500_000, "toml", "deep at most"),
    "dotted TOML": ("a." * 400_000 + "a = 1", "toml", "deep at most"),
    "tag directives": ("%TAG !a! x\n" * 60_000, "yaml", "not supported"),
    "deep TOML table": ("[" + "a." * 30 + "a]\nb.c = 1", "toml", "deep at most"),
    "wide JSON": ("[" + "1," * limits.DOCUMENT_VALUES + "]", "json", "values at most"),
    "wide TOML": ("a = [" + "1," * limits.DOCUMENT_VALUES + "]", "toml", "values at most"),
    "long TOML number": ("a = " + "9" * 5_000, "toml", "digits"),
    "open comments": ("/* " * 300_000, "json", "expected a JSON value"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_document_past_a_limit_is_refused(case):
    text, syntax, cause = PAST_A_LIMIT[case]
    assert cause in refusal(text, Any, syntax)


@seeded
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(st.characters(codec="utf-8", exclude_characters="\x00")),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('ab"é'), inner),
        max_leaves=10,
    )
)
def test_any_json_reads_as_itself(value):
    assert read(wire.encode([value]), Any, "json") == [value]


PIECES = [*"{}[],:=\"'#&*!|>-.\n\t\\%?\x85\ufffe", "<<: ", "null", "1e999", "---\n", "!%ff ", "[["]


@seeded
@given(
    st.sampled_from(sorted(SAMPLES)),
    st.lists(
        st.tuples(st.integers(0, 250), st.integers(0, 9), st.sampled_from(PIECES)), max_size=4
    ),
)
def test_a_damaged_file_is_read_or_refused_with_a_line(syntax, edits):
    text = SAMPLES[syntax]
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        outcome = read(text, syntax=syntax)
    except InvalidManifest as fault:
        outcome = fault.detail
    assert isinstance(outcome, Manifest) or outcome.startswith("line ")


@pytest.mark.parametrize(
    ("hint", "syntax"),
    [
        ("agents/Reader.YML", "yaml"),
        ("agent.toml", "toml"),
        ("application/json; charset=utf-8", "json"),
        ("application/vnd.api+json", "json"),
        ("application/x-yaml", "yaml"),
        ("text/yaml", "yaml"),
        ("application/x-www-form-urlencoded", None),
        ("text/plain", None),
        ("json", None),
        (None, None),
    ],
)
def test_a_name_or_a_content_type_tells_the_syntax(hint, syntax):
    assert syntax_of(hint) == syntax


@pytest.mark.parametrize("syntax", ["json", "toml"])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"page-reader"', "false", "name: expected str, got bool"),
        ('"Reads a page."', "1", "description: expected str, got int"),
        ('"page_html"', "true", r"inputs\[0\]: expected str, got bool"),
        ("1.10", "true", "version: expected str, got bool"),
        ("0.10", "true", "base: .* is not an amount"),
    ],
)
def test_json_and_toml_do_not_turn_a_wrong_type_into_text(syntax, old, new, words):
    with pytest.raises(InvalidManifest, match=words):
        read_document(SAMPLES[syntax].replace(old, new).encode(), Manifest, InvalidManifest)
