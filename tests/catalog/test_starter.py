from collections import Counter

import pytest

from piecework.rules.starter import starter_fields
from piecework_schemas.validation import FieldSchema

PROMISED = {
    *("text", "word_count", "summary", "product_title", "message", "reply", "stage"),
    *("page_url", "page_html", "page_title", "page_text", "page_author"),
}
LEFT_TO_OPERATORS = {
    *("title", "name", "url", "price", "result", "value", "output", "count", "score"),
    *("query", "items"),
}


@pytest.fixture(scope="module")
def schemas():
    return {field.name: FieldSchema(field.schema) for field in starter_fields()}


def test_the_promised_fields_are_there_and_every_schema_compiles(schemas):
    assert schemas.keys() >= PROMISED
    assert len(schemas) >= 80


def test_no_word_is_claimed_twice_and_generic_words_are_not_claimed():
    words = Counter(word for field in starter_fields() for word in (field.name, *field.aliases))
    assert [word for word, count in words.items() if count > 1] == []
    assert not words.keys() & LEFT_TO_OPERATORS


def test_fields_that_hold_money_say_so():
    money = [f for f in starter_fields() if f.name.endswith(("_price", "_cost", "_total"))]
    assert {field.unit for field in money} == {"currency"}


@pytest.mark.parametrize("name", ["text", "page_html", "page_text"])
def test_long_texts_allow_four_million_characters(schemas, name):
    assert schemas[name].accepts("é" * 4_000_000)
    assert not schemas[name].accepts("é" * 4_000_001)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("word_count", 0, -1),
        ("word_count", 3, 1.5),
        ("page_url", "https://例え.example/café?q=1", "example.org"),
        ("language", "zh-Hans", "English"),
        ("log_findings", [{"severity": "error", "message": "disk full"}], [{"message": "x"}]),
    ],
)
def test_fields_tell_good_values_from_bad(schemas, name, good, bad):
    assert schemas[name].accepts(good)
    assert not schemas[name].accepts(bad)


def test_only_what_can_honestly_be_empty_may_be(schemas):
    assert all(schemas[name].allows_empty for name in ("keywords", "page_links", "log_findings"))
    assert not any(schemas[name].allows_empty for name in PROMISED)
