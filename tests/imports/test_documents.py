import codecs

import pytest

from piecework_adapters.connectors.documents import parse
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge

MEANT = {"url": "http://a/#b", "200": ["no", 1.5, "007", None], "é": {"in": True}}
JSON = '{"url": "http://a/#b",\n"200": ["no", 1.5, "007", null],\n"é": {"in": true}}\n'
YAML = "url: http://a/#b\n200: [no, 1.5, 007, ~]\né:\n  in: true\n"


@pytest.mark.parametrize(
    "content",
    [
        *(text.encode(coding) for text in (JSON, YAML) for coding in ("utf-8-sig", "utf-16")),
        codecs.BOM_UTF16_BE + YAML.replace("\n", "\r\n").encode("utf-16-be"),
        f"// Saved by hand\n{JSON.replace('null]', 'null, /* more */]')}".encode(),
        f"```yaml\n# A comment\n---\n{YAML}---\n```\n".encode(),
        f"{YAML}url: http://a/#b\n".encode(),
        YAML.replace("é:\n  in: true", "é: {<<: [&a {in: true}, *a, {in: false}]}").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert parse(content) == MEANT


def test_the_choices_of_a_text_are_texts():
    described = parse(b"month: {type: string, enum: [01, 02, 10], default: 10}")
    assert described == {"month": {"type": "string", "enum": ["01", "02", "10"], "default": "10"}}


def test_what_json_cannot_hold_does_not_get_through():
    assert parse(rb'["\ud800 \ud83d\ude00", NaN, 1e999]') == ["\ufffd \U0001f600", None, None]
    assert parse(b"a: !!python/name:os.getcwd x\nb: 2026-01-02") == {"a": "x", "b": "2026-01-02"}


@pytest.mark.parametrize(
    "text",
    [
        '{"info": {"version": 1.10}, "a": {"version": 1.10}}',
        f'[-0, 1E2, 0.10, {"9" * 30}, {"9" * 200}, -Infinity, "\\u0000"]',
        '{"a": [1], "a": [1]}',
    ],
)
def test_a_comment_changes_nothing_that_json_means(text):
    assert repr(parse(text.encode())) == repr(parse(f"// Saved by hand\n{text}".encode()))


def laughs(first):
    levels = (f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(30))
    return "\n".join([f"l0: &l0 {first}", *levels]).encode()


@pytest.mark.parametrize(
    "content",
    [
        laughs("[]"),
        laughs("x" * 100_000),
        b"[" * 100_000,
        b"[" * 200 + b"]" * 200,
        b"a: " + b"[" * 150 + b"]" * 150,
        b"a0: &a0 []\n" + b"".join(b"a%d: &a%d [*a%d]\n" % (n + 1, n + 1, n) for n in range(200)),
        b"[" + b"[]," * 2_000_000 + b"[]]",
        b" " * (limits.SOURCE_BYTES + 1),
    ],
    ids=range(8),
)
def test_a_bomb_is_refused(content):
    with pytest.raises(TooLarge):
        parse(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"a": 1,\n"b" 2}', 'line 2: b: expected ":"'),
        (b"a: 1\n  b: 2", "line 2: this is not YAML"),
        (b"a:\n\tb: 2", "not tabs"),
        (b"a: &a [*a]", "anchor"),
        (b"a: 1\nb: 2\na: 3", 'line 3: "a" is repeated; it is also on line 1'),
        (b'{"a": 1,\n"a": 3}', 'line 2: "a" is repeated'),
        (b"a: 1\n---\nb: 2", "second document"),
        (b"a: 1\nb: caf\xe9", "line 2: this is not text in UTF-8"),
        ("a:\n\xa0\xa0b: 2".encode(), "line 2: this line has a no-break space"),
        ("a:\n  -\xa0b\n  -\xa0c".encode(), "line 2: a: this line has a no-break space"),
    ],
)
def test_a_broken_file_is_told_its_fault(content, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse(content)
