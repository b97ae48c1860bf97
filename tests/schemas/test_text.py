"""Labelled text is read as browsers read it, also where Python's codec of that name has gaps."""

import pytest

from piecework_schemas.text import NotText, decode


@pytest.mark.parametrize(
    ("label", "data", "text"),
    [
        ("iso-8859-1", b"\x93a\x81\x9d", "\u201ca\x81\x9d"),
        ("x-gbk", b"\x80\xd6\xd0", "€中"),
        ("gb2312", b"\xa2\xe3\x95\x32\x82\x36", "€\U00020000"),
        ("euc-jp", b"\xad\xa1\xfc\xe2\xc6\xfc", "①髙日"),
        ("big5", b"\xa3\xe1\xa4\xa4", "€中"),
    ],
)
def test_characters_that_only_browsers_know(label, data, text):
    assert decode(data, label) == text


@pytest.mark.parametrize("label", ["windows-874", "x-gbk", "euc-jp", "big5"])
def test_bytes_that_browsers_cannot_read_are_refused(label):
    with pytest.raises(NotText, match=f"line 2: this is not text in {label.upper()}"):
        decode(b"a\n\xff\xff", label)
