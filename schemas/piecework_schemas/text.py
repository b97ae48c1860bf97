"""Decodes bytes as text, by the WHATWG Encoding Standard that browsers follow."""

import re
from email.message import Message
from typing import Literal

import webencodings

_HEAD_BYTES = 4096
#: Comments and scripts match too, so that a declaration inside one is passed over.
_DECLARATION = re.compile(
    rb"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)"
    rb"""|<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*(?P<label>[\w.:-]+)""",
    re.IGNORECASE | re.DOTALL,
)


class NotText(ValueError):
    """Bytes that are not text in their encoding. The message names the line."""


def decode(
    data: bytes, label: str | None = None, *, errors: Literal["strict", "replace"] = "strict"
) -> str:
    """A byte-order mark names the encoding, or else `label` does. The default is UTF-8."""
    try:
        text: str = webencodings.decode(data, label or "utf-8", errors)[0]
    except UnicodeDecodeError as fault:
        line = fault.object[: fault.start].count(b"\n") + 1
        raise NotText(f"line {line}: this is not text in {fault.encoding.upper()}.") from None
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
