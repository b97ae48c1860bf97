"""Values that programs trip over, and ways to put one into a good request."""

import json
from collections.abc import Iterator
from functools import reduce
from random import Random
from typing import Any

TEXTS = (
    *("", " ", "\0", "a\0b", "\n", "a\r\nb: c", "\x7f", "\ud800", "\ufeff", "\u202e", "\u2028"),
    *("İß", "😀", "٣", "²", "x" * 65, "é" * 501, "x" * 5_000, "%", "_", "\\", "'", '"', "%zz"),
    *("<b>", "{{0}}", "{0}", "%s", "$1", "..", "/", "a/b", "a/b/c", "a.b", "*", ">", "a.>", ":"),
    *(
        "-1",
        "0",
        "-0",
        "1e999999999",
        "1e-999999999",
        "NaN",
        "sNaN",
        "Infinity",
        "0.0000001",
        "1_0",
        "0x1",
    ),
    *("2147483648", "9223372036854775808", "9" * 5_000, "1000000000", "999999999.999999"),
    *("0000-00", "2000-01", "2999-12", "9999-12-31", "2999-12-31", "2026-02-30", "current"),
    *("null", "true", "[]", "{}", "[" * 2_000, "operator", "America", "UTC", "task_", "1.a.b"),
    "task_" + "0" * 32,
)
_DEEP = [reduce(lambda inner, _: [inner], range(levels), list[Any]()) for levels in (29, 33, 300)]
_NUMBERS = (0, -1, 1, 0.5, -0.0, 1e-300, 1e308, 2**31, 2**53 + 1, 2**63, -(2**63) - 1, 10**400)
VALUES = (
    *TEXTS,
    *_NUMBERS * 2,
    *(None, True, False, [], {}, [None], [[]], [{}], [0] * 2_000, float("nan")) * 2,
    *({"": ""}, {"\0": "\0"}, {"$ref": "#"}, {"a": _DEEP[0]}, *_DEEP),
)
BODIES = (
    *(b"", b" ", b"null", b"[]", b"{}", b'""', b"0", b"{", b"\xff\xfe", b"\0", b"{}{}", b"a: *a"),
    *(b"[" * 10_000, b'{"a":' * 10_000, b"9" * 10_000, b'{"a": 1e999}', "{}".encode("utf-16")),
)
MEDIA_TYPES = (
    *("", "text/plain", "application/yaml", "application/toml", "application/json; charset=x"),
    *("multipart/form-data", "multipart/form-data; boundary=x", "*/*", ";", "é/é"),
)

_Path = tuple[Any, ...]


def spoilt(value: Any, random: Random) -> Any:
    """A copy with one of its parts replaced, removed, repeated or renamed."""
    whole = json.loads(json.dumps([value]))
    *above, last = random.choice(list(_paths(whole, ())))
    holder = reduce(lambda part, step: part[step], above, whole)
    way = random.random() if above else 0
    if way < 0.8:
        holder[last] = random.choice(
            TEXTS if isinstance(holder[last], str) and way < 0.5 else VALUES
        )
    elif way < 0.9:
        del holder[last]
    elif isinstance(holder, list):
        holder.extend([holder[last]] * random.choice((1, 60)))
    else:
        holder[random.choice(TEXTS)] = holder.pop(last)
    return whole[0]


def _paths(value: Any, above: _Path) -> Iterator[_Path]:
    """The start of a long list stands for the rest."""
    if isinstance(value, dict | list) and len(above) < 10:
        for step in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield (*above, step)
            yield from _paths(value[step], (*above, step))


def sendable(text: object) -> bytes:
    """As much of it as a header can hold."""
    raw = str(text).encode(errors="surrogatepass")
    return bytes(byte for byte in raw if byte >= 0x20 and byte != 0x7F).strip()
