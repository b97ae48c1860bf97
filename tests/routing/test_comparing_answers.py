"""Two answers are compared by their fields' types, through digests of a bounded size."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piecework_routing.accuracy.comparing import same_answer
from piecework_routing.accuracy.digests import digest_input, digest_output
from piecework_schemas import wire

INTEGER, NUMBER, TEXT = {"type": "integer"}, {"type": "number"}, {"type": "string"}
SCORE = {"type": "number", "minimum": 0, "maximum": 1}
TOTAL = {"type": "object", "properties": {"sum": NUMBER, "scan": {"format": "file"}}}


def is_same(schema, one, other):
    return same_answer(*(digest_output({"x": value}, {"x": schema}) for value in (one, other)))


@pytest.mark.parametrize(
    ("schema", "answer", "same", "different"),
    [
        (INTEGER, 1_000_000, 1_000_000.0, 1_000_001),
        (INTEGER, 10**400, 10**400, 10**400 + 1),
        (NUMBER, 3.14159, 3.14, 3.3),
        (NUMBER, 2, 2.0001, 2.2),
        (NUMBER, 0.0, 0, 0.4),
        (SCORE, 0.91, 0.84, 0.5),
        ({"type": "boolean"}, True, True, False),
        ({"enum": ["very good", "very bad"]}, "very good", "very good", "very bad"),
        (TEXT, "Paris", " paris\n", "Lyon"),
        (TEXT, "The cat sat on the mat.", "A cat sat on the mat!", "Prices rose again in May."),
        (TEXT, "今天北京的天气很好", "北京今天天气很好", "我喜欢吃苹果和香蕉"),
        (TEXT, "วันนี้อากาศดีมาก", "อากาศวันนี้ดีมาก", "ฉันชอบกินผลไม้สุก"),
        (TEXT, "आज मौसम बहुत अच्छा है", "आज मौसम अच्छा है", "मुझे सेब खाना पसंद"),
        (TEXT, "Сегодня хорошая погода", "сегодня погода хорошая", "Я люблю яблоки"),
        ({"type": "array"}, [2, 3, 5, 7], [7, 5, 3, 2.0], [2, 3, 5, 9]),
        ({"type": "array"}, ["red", "green", "blue"], ["Blue", "red", "green"], ["red", "cat"]),
        ({"type": "object"}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"c": 3, "d": 4}),
        (TOTAL, {"sum": 9.5, "scan": "file_a"}, {"sum": 9.5, "scan": "file_b"}, {"sum": 12.5}),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_values_are_compared_by_type(schema, answer, same, different):
    assert is_same(schema, answer, same)
    assert not is_same(schema, answer, different)


def test_files_nulls_embeddings_and_absent_fields_say_nothing():
    schemas = {"scans": {"items": {"format": "file"}}}
    one = {"count": 3, "scans": ["file_a"], "note": None, "vector": [0.1] * 64, "extra": 1}
    other = {"count": 3, "scans": ["file_b"], "note": "Seen.", "vector": [0.7] * 64}
    assert same_answer(digest_output(one, schemas), digest_output(other, schemas))
    assert not is_same({"format": "file"}, "file_a", "file_a")


@pytest.mark.parametrize(
    "value",
    [" ".join(f"secret{n}" for n in range(350_000)), [f"secret{n}" for n in range(300_000)]],
    ids=["text", "list"],
)
def test_little_is_kept_of_a_huge_answer_and_none_of_its_text(value):
    digest = digest_output({"x": value}, {})["x"]
    assert len(digest.words) < 5_000
    assert len(kept := wire.encode(digest.trimmed())) < 600
    assert b"secret" not in kept


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e308, 1e308),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=25,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(_JSON)
def test_any_value_is_the_same_as_itself(value):
    digest_input({"x": value})
    digest = digest_output({"x": value, "y": 1}, {"x": True})
    assert same_answer(digest, digest)
