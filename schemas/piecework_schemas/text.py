"""Decodes bytes as text, by the WHATWG Encoding Standard that browsers follow."""

import codecs
import re
from contextlib import suppress
from email.message import Message
from typing import Literal

import webencodings

_HEAD_BYTES = 4096
_AS_BROWSERS_DO = "piecework.browsers"
#: Comments and scripts match too, so that a declaration inside one is passed over.
_DECLARATION = re.compile(
    rb"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)"
    rb"""|<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*(?P<label>[\w.:-]+)""",
    re.IGNORECASE | re.DOTALL,
)


class NotText(ValueError):
    """Bytes that are not text in their encoding. The message names the line."""


def _as_browsers_do(fault: UnicodeError) -> tuple[str, int]:
    """An error handler for the characters that browsers know and Python's codecs lack."""
    if not isinstance(fault, UnicodeDecodeError):
        raise fault
    start, codec = fault.start, fault.encoding
    first, pair = fault.object[start], fault.object[start : start + 2]
    if codec == "charmap" and 0x80 <= first < 0xA0:
        return chr(first), start + 1
    if codec == "gb18030" and first == 0x80:
        return "\N{EURO SIGN}", start + 1
    with suppress(UnicodeDecodeError):
        if codec == "big5hkscs":
            return pair.decode("cp950"), start + 2
        if codec == "euc_jp" and len(pair) == 2 and all(0xA1 <= byte <= 0xFE for byte in pair):
            return _in_shift_jis(pair).decode("cp932"), start + 2
    raise fault


def _in_shift_jis(euc_jp: bytes) -> bytes:
    """Both encodings number the same table, and only Windows' Shift JIS codec has all its rows."""
    lead, trail = divmod((euc_jp[0] - 0xA1) * 94 + euc_jp[1] - 0xA1, 188)
    return bytes([lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)])


codecs.register_error(_AS_BROWSERS_DO, _as_browsers_do)


def decode(
    data: bytes, label: str | None = None, *, errors: Literal["strict", "replace"] = "strict"
) -> str:
    """A byte-order mark names the encoding, or else `label` does. The default is UTF-8."""
    encoding = webencodings.lookup(label or "utf-8")
    # Browsers read GBK, which "gb2312" also names, with the decoder of its superset.
    name = "gb18030" if encoding and encoding.name == "gbk" else label or "utf-8"
    handler = _AS_BROWSERS_DO if errors == "strict" else errors
    try:
        text: str = webencodings.decode(data, name, handler)[0]
    except UnicodeDecodeError as fault:
        line = fault.object[: fault.start].count(b"\n") + 1
        tried = fault.encoding if fault.encoding.startswith("utf") else label or name
        raise NotText(f"line {line}: this is not text in {tried.upper()}.") from None
    if errors == "strict" and "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NotText(f"line {line}: this is not text, or it is UTF-16 without a byte-order mark.")
    return text


def label_of(data: bytes, content_type: str = "") -> str | None:
    """The encoding that a Content-Type names, or else that an HTML or XML file declares."""
    header = Message()
    header["Content-Type"] = content_type
    if sent := webencodings.lookup(header.get_content_charset("")):
        return str(sent.name)
    if not (head := data[:_HEAD_BYTES].lstrip()).startswith(b"<"):
        return None
    for found in _DECLARATION.finditer(head):
        declared = webencodings.lookup((found["label"] or b"").decode("ascii"))
        # A declaration that can be read as ASCII is not itself in UTF-16, whatever it says.
        if declared and not declared.name.startswith("utf-16"):
            return str(declared.name)
    return None
