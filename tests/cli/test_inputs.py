"""From `name=value` and `name=@file` to a task's input."""

import click
import httpx
import pytest

from piecework import Client, InvalidInput, InvalidRequest, TooLarge
from piecework.cli.buying.inputs import read_input
from piecework_schemas import limits


def read(arguments, schema, **about):
    """At a marketplace where every name stands for one field."""
    field = {"name": "value", "description": "A value.", "schema": schema} | about
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=field))
    return read_input(arguments, Client("http://127.0.0.1:1", transport=transport))


def value_of(argument, schema=None):
    return read([f"value={argument}"], {"type": "string"} if schema is None else schema)["value"]


@pytest.mark.parametrize(
    ("argument", "schema", "value"),
    [
        ("3", {"type": "string"}, "3"),
        ("a=b", {"type": "string"}, "a=b"),
        ("@@handle", {"type": "string"}, "@handle"),
        ("3", {"type": "integer"}, 3),
        ("0.5", {"type": ["number", "null"]}, 0.5),
        ("false", {"type": "boolean"}, False),
        ('["a"]', {"type": "array"}, ["a"]),
        ("1", {"enum": ["1", "2"]}, "1"),
        ("1", {"anyOf": [{"type": "string"}, {"type": "null"}]}, "1"),
        ("words", {}, "words"),
    ],
)
def test_a_value_is_typed_by_its_field(argument, schema, value):
    assert value_of(argument, schema) == value


@pytest.mark.parametrize("argument", ["three", "NaN", "1,000", ""])
def test_a_value_that_is_not_of_its_type_is_named(argument):
    with pytest.raises(InvalidInput, match=r"value: .* is not a number"):
        value_of(argument, {"type": "number"})


@pytest.mark.parametrize("address", ["https://a.example/", "page.html"])
def test_an_address_in_place_of_a_page_is_refused(address):
    with pytest.raises(InvalidInput, match="Write page_html=@FILE"):
        read([f"page_html={address}"], {"type": "string"}, name="page_html", status="approved")


@pytest.mark.parametrize("arguments", [["text"], ["=1"], ["a=1", "b=2"], ["a=@-", "b=@-"]])
def test_a_malformed_or_repeated_argument_is_a_usage_error(arguments):
    with pytest.raises(click.UsageError):
        read(arguments, {})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café", "utf-8"),
        ("café", "utf-8-sig"),
        ("café", "utf-16"),
        ("<meta charset=iso-8859-1>“café”", "cp1252"),
        ("<meta charset=windows-31j>水車①", "cp932"),
        ("<meta charset=x-gbk>磨坊", "gbk"),
        ("<meta charset=windows-874>โรงสี", "cp874"),
        ("<meta charset=windows-874>โรงสี", "utf-8-sig"),
        ("<meta charset=unheard-of><p>café", "utf-8"),
        ('<?xml version="1.0" encoding="utf-16"?>café', "utf-8"),
        ("<!-- <meta charset=koi8-r> --><p>café", "utf-8"),
        ("Write <meta charset=koi8-r> in a café.", "utf-8"),
        ('<META http-equiv=Content-Type content="text/html; charset=GB2312">磨坊', "gbk"),
        ("<meta charset='iso-2022-jp'>水車", "iso-2022-jp"),
        ('<?xml version="1.0" encoding="KOI8-R"?>мельница', "koi8-r"),
    ],
)
def test_a_file_is_read_in_its_own_encoding(folder, text, encoding):
    (folder / "page").write_bytes(text.encode(encoding))
    assert value_of("@page") == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>\ncafé".encode("cp1252"), "line 2: this is not text in UTF-8"),
        ("<meta charset=unheard-of>水車".encode("cp932"), "not text in UTF-8"),
        (b"<meta charset=utf-8>caf\xe9", "not text in UTF-8"),
        (b"<meta charset=shift_jis>\x81", "not text in SHIFT_JIS"),
        (b"<meta charset=iso-2022-kr>a", "not text"),
        ("cafe".encode("utf-16-le"), "without a byte-order mark"),
    ],
)
def test_bytes_that_do_not_fit_their_encoding_are_refused(folder, content, cause):
    (folder / "page").write_bytes(content)
    with pytest.raises(InvalidRequest, match=f"page: .*{cause}.* Save the file as UTF-8"):
        value_of("@page")


def test_a_yaml_files_values_are_typed_by_their_field(folder):
    (folder / "rows.yaml").write_text("- {code: 1.10, count: 007, is_new: yes}")
    types = {"code": "string", "count": "integer", "is_new": "boolean"}
    row = {"properties": {name: {"type": each} for name, each in types.items()}}
    rows = value_of("@rows.yaml", {"type": "array", "items": row})
    assert rows == [{"code": "1.10", "count": 7, "is_new": True}]


def test_a_files_line_ends_are_no_part_of_its_value(folder):
    (folder / "lines").write_bytes(b"a\r\nb\r\n")
    assert value_of("@lines") == "a\nb\n"
    (folder / "code").write_bytes(b"EUR\r\n")
    assert value_of("@code", {"type": "string", "pattern": "^[A-Z]{3}$"}) == "EUR"


def test_a_file_that_is_not_text_or_is_too_large_is_refused(folder):
    (folder / "image").write_bytes(b"\x89PNG\r\n\x1a\n\xff")
    with pytest.raises(InvalidRequest, match="not text"):
        value_of("@image")
    with (folder / "huge").open("wb") as huge:
        huge.truncate(limits.TEXT_FILE_BYTES + 1)
    with pytest.raises(TooLarge, match=r"10,485,760.*upload it as a file"):
        value_of("@huge")
