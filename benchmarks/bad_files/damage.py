"""Damages a document: its values, or its text."""

import json
from collections.abc import Iterator
from copy import deepcopy
from random import Random
from typing import Any

import yaml

from benchmarks.bad_files.samples import Sample

_Place = tuple[Any, str | int]

TEXTS = (
    *("", " ", "\n", "a\nb", " a\n\n", "\t", "\r", "\0", "\x1b[0m", "\x7f", "\x85", "\u2028"),
    *(
        "\ufeff",
        "\uffff",
        "\xa0a",
        "a\xa0: b\n\xa0c",
        "\u201cé\u201d",
        "名前",
        "😀",
        "İß",
        "²",
        "٣",
    ),
    *("no", "null", "~", "<<", "1.10", "1e3", "010", "1_000", "1,000", "$0.10", "12:30", "-"),
    *("2026-01-02", "# a", "a: b", "*a", "!a", "%TAG", "```", "'", '"', "\\", "a.b", "a[0]", "[0]"),
    *(
        'a["b"]',
        "$text",
        "{",
        "{a}",
        "/{id}/{id}",
        "/..",
        "..",
        "%2e%2e",
        "%",
        "?",
        "#",
        "#/",
        "*/*",
    ),
    *("#/paths", "//a", "http://", "http://[", "https://a:b@a.example", "https://a.example:x"),
    *("https://a.example/{a}", "https://é..example", "(", "(a+)+$", "(?=a)", "a{9999}{9999}"),
    *("x" * 65, "a b " * 130, "y" * 4_001),
)
_NUMBERS = (0, -1, 1, 0.1, -0.0, 2.0, 1e-7, 1e308, 5e-324, 2**31, 2**53 + 1, 2**64, -(10**99))
_SIGNS = (*"{}[],:=\"'#&*!|>-.\n\t\\%?@`\x85\xa0\u201c", "<<: ", "---\n", "[[", "/*", "//", "1e999")
_SIGNS_TOO = ("&a ", "*a", "? ", "!!", "!%ff ", '"""', "\\u0000", "\\ud800", "\n  ", ",000", "NaN")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
SAVINGS = ("utf-8", "utf-8-sig", "utf-16")


class Damage:
    def __init__(self, random: Random, samples: list[Sample]) -> None:
        self.random, self._samples = random, samples

    def file(self, sample: Sample) -> bytes:
        roll = self.random.random()
        if roll < 0.1:
            return self._mistyped(sample.content)
        content = self._written(self.value(sample.value))
        return self._mistyped(content) if roll < 0.2 else content

    def value(self, sound: Any) -> Any:
        root = [deepcopy(sound)]
        changes = (self._replace, self._rename, self._graft, _remove, *[self._reword] * 3)
        for _ in range(self.random.choice((1, 1, 1, 2, 4, 12))):
            if places := list(_places(root[0])):
                self.random.choice(changes)(*self.random.choice(places))
        return root[0]

    def odd_value(self) -> Any:
        scalar = self.random.choice((*TEXTS, *_NUMBERS * 3, *(None, True, False) * 5))
        deep = json.loads("[" * (depth := self.random.choice((2, 28, 90))) + "]" * depth)
        return self.random.choice((*[scalar] * 8, [], {}, [scalar], {str(scalar): scalar}, deep))

    def _replace(self, holder: Any, key: str | int) -> None:
        holder[key] = self.odd_value()

    def _reword(self, holder: Any, key: str | int) -> None:
        """It stays of its type, and so gets past the first checks."""
        old = holder[key]
        if isinstance(old, str):
            cut = self.random.randint(0, len(old))
            holder[key] = (
                old[:cut] + self.random.choice(TEXTS) + self.random.choice(("", old[cut:]))
            )
        elif isinstance(old, list):
            holder[key] = [*old, *deepcopy(old)]
        elif isinstance(old, dict):
            old[str(self._borrowed()[1])] = self.odd_value()
        else:
            holder[key] = self.random.choice(_NUMBERS)

    def _rename(self, holder: Any, key: str | int) -> None:
        if isinstance(holder, dict):
            name = self.random.choice((self.random.choice(TEXTS), str(self._borrowed()[1])))
            holder[self.random.choice((name, f"{key}{name}"))] = holder.pop(key)

    def _graft(self, holder: Any, key: str | int) -> None:
        donor, name = self._borrowed()
        is_added = isinstance(holder, dict) and self.random.random() < 0.7
        holder[str(name) if is_added else key] = deepcopy(donor[name])

    def _borrowed(self) -> _Place:
        return self.random.choice(list(_places(self.random.choice(self._samples).value)))

    def _written(self, value: Any) -> bytes:
        roll, is_ascii = self.random.random(), self.random.random() < 0.5
        if roll < 0.6:
            return json.dumps(value, ensure_ascii=is_ascii, indent=1).encode()
        if roll < 0.75 and isinstance(value, dict):
            return "".join(
                f"{_toml(key)} = {_toml(each)}\n" for key, each in value.items()
            ).encode()
        flow = self.random.choice((None, True, False))
        text: str = yaml.dump(
            value, Dumper=_DUMPER, default_flow_style=flow, allow_unicode=not is_ascii
        )
        return text.encode()

    def _mistyped(self, content: bytes) -> bytes:
        for _ in range(self.random.randint(1, 3)):
            start, length = self.random.randint(0, len(content)), self.random.choice((0, 1, 9, 300))
            sign = self.random.choice(_SIGNS + _SIGNS_TOO).encode()
            piece = self.random.choice(
                (sign, sign, sign * 2_000, b"", b"\xff", content[start:][:99])
            )
            content = content[:start] + piece + content[start + length :]
        return content


def _remove(holder: Any, key: str | int) -> None:
    del holder[key]


def _places(value: Any) -> Iterator[_Place]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(_toml, value)) + "]"
    return json.dumps("" if value is None else value, ensure_ascii=False)
