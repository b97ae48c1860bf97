"""Digests: the bounded summaries of an input or an answer by which results are compared.

A digest has hashes and a size, and never the text itself. Making one takes a few milliseconds at
most, because a long text is sampled.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from heapq import nsmallest
from itertools import islice, pairwise
from typing import Any, Literal
from zlib import crc32

import msgspec
from msgspec import Struct, structs

from piecework_schemas.files import FILE_FORMAT

#: A `label` is an enum or a boolean, and an `exact` value is an integer or a single word. A `set`
#: is a list of numbers or labels. A `list` has free text in it.
Kind = Literal["label", "exact", "number", "set", "text", "list"]
Schema = Mapping[str, Any]

_SAMPLED_CHARS, _SAMPLE_WINDOWS = 32_768, 16
_SAMPLED_ITEMS = 1_000
_MOST_FIELDS, _MOST_DEPTH = 12, 3
#: How many hashes of words, and of pairs of words, are stored of an answer.
_KEPT_HASHES = 32
#: Short hashes keep a record small, and many words share each of them.
_HASH_MASK = 0xFFFFF
_WORD_CHARS = 128
#: A longer list of fractions is an embedding or a signal, which no two models give alike.
_MOST_FRACTIONS = 16
_LARGEST_NUMBER = 10**300
_RELATIVE_TOLERANCE = 0.005
#: For a score that its schema keeps between -1 and 1.
_SCORE_TOLERANCE = 0.15
#: Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces between words.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
#: `\w` leaves out the vowel signs of Indic scripts, so their blocks are named.
_WORD = re.compile(f"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\\w\u0900-\u0963\u0966-\u0dff])+")
_SEVERAL_WORDS = re.compile(f"\\s|[{_UNSPACED}]{{5}}")


class Digest(Struct, frozen=True, array_like=True, gc=False):
    """One value of an answer."""

    kind: Kind
    hash: int
    #: A number's value, or the length of a text or a list.
    size: float
    #: How far another number may be from this one and still be the same answer.
    tolerance: float = 0.0
    words: frozenset[int] = frozenset()
    word_pairs: frozenset[int] = frozenset()

    @property
    def is_free_text(self) -> bool:
        return self.kind in ("text", "list")

    def trimmed(self) -> "Digest":
        """Keeps the smallest hashes, which are a fair sample of the words (bottom-k MinHash)."""
        return structs.replace(
            self,
            words=frozenset(nsmallest(_KEPT_HASHES, self.words)),
            word_pairs=frozenset(nsmallest(_KEPT_HASHES, self.word_pairs)),
        )


#: By field. The parts of an object are named FIELD.PART.
OutputDigest = dict[str, Digest]


class InputDigest(Struct, frozen=True):
    """An input. It is used while its answers are compared, and only its hash and size are kept."""

    hash: int
    #: The length of its texts, and one for each other value.
    size: int
    words: frozenset[int]
    word_pairs: frozenset[int]
    #: The hash of each field's value, by which an answer that only copies one is known.
    field_hashes: frozenset[int]

    @property
    def is_sampled(self) -> bool:
        return self.size > _SAMPLED_CHARS


def digest_input(input: Mapping[str, Any]) -> InputDigest:
    hashes = {name: _hash(value) for name, value in input.items()}
    text = _text_of(list(input.values()))
    return InputDigest(_hash(hashes), len(text), *_words(text), frozenset(hashes.values()))


def digest_output(output: Mapping[str, Any], schemas: Mapping[str, Schema]) -> OutputDigest:
    """`schemas` has each field's JSON Schema. Files and nulls are left out."""
    values = islice(_values(output, schemas, "", _MOST_DEPTH), _MOST_FIELDS)
    return {name: _digest(value, schema) for name, value, schema in values}


def _values(
    parent: Mapping[str, Any], schemas: Mapping[str, Schema], prefix: str, depth: int
) -> Iterator[tuple[str, Any, Schema]]:
    for name in sorted(parent.keys() & schemas.keys() if prefix else parent):
        value, schema = parent[name], _as_schema(schemas.get(name))
        if isinstance(value, dict) and depth > 1 and (parts := schema.get("properties")):
            yield from _values(value, parts, f"{prefix}{name}.", depth - 1)
        elif value is not None and not _has_files(schema) and not _is_signal(value):
            yield prefix + name, value, schema


def _as_schema(schema: object) -> Schema:
    """JSON Schema allows `true` and `false` where a schema is expected."""
    return schema if isinstance(schema, Mapping) else {}


def _has_files(schema: Schema) -> bool:
    inner = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    inner += schema.get("properties", {}).values()
    return schema.get("format") == FILE_FORMAT or any(
        _has_files(part) for part in inner if isinstance(part, Mapping)
    )


def _is_signal(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    is_long = len(value) > _MOST_FRACTIONS
    has_fractions = is_long and any(isinstance(item, float) for item in value[:_MOST_FRACTIONS])
    return has_fractions or _is_signal(value[0])


def _digest(value: Any, schema: Schema) -> Digest:
    if isinstance(value, bool) or "enum" in schema:
        return Digest("label", _hash(value), 0)
    if isinstance(value, int | float):
        return _number(value, schema)
    if isinstance(value, str):
        return _string(value)
    items = _ends(list(value.items()) if isinstance(value, dict) else value)
    has_labels = "enum" in _as_schema(schema.get("items"))
    if has_labels or (items and all(isinstance(item, int | float) for item in items)):
        members = frozenset(_hash(_rounded(item)) & _HASH_MASK for item in items)
        return Digest("set", _hash(value), len(value), words=members)
    return Digest("list", _hash(value), len(value), 0.0, *_words(_text_of(items)))


def _number(value: float, schema: Schema) -> Digest:
    size = float(max(-_LARGEST_NUMBER, min(value, _LARGEST_NUMBER)))
    if schema.get("type") != "number" and (isinstance(value, int) or value.is_integer()):
        return Digest("exact", crc32(hex(int(value)).encode()), size)
    is_score = schema.get("minimum", -2) >= -1 and schema.get("maximum", 2) <= 1
    tolerance = _SCORE_TOLERANCE if is_score else _RELATIVE_TOLERANCE * abs(size)
    decimals = next((places for places in (1, 2, 3, 4) if round(size, places) == size), 9)
    return Digest("number", _hash(size), size, max(tolerance, 0.5 * 10**-decimals))


def _string(value: str) -> Digest:
    if 0 < len(value) <= _WORD_CHARS and not _SEVERAL_WORDS.search(word := value.strip()):
        return Digest("exact", _hash(word.casefold()), len(word), 0.0, *_words(word))
    return Digest("text", _hash(value), len(value), 0.0, *_words(value))


def _rounded(item: object) -> object:
    return f"{item:.3g}" if isinstance(item, float) and not item.is_integer() else _whole(item)


def _whole(item: object) -> object:
    return int(item) if isinstance(item, float) else item


def _hash(value: object) -> int:
    if isinstance(value, str):
        return crc32(value.encode(errors="replace"))
    if isinstance(value, list):
        value = len(value), _ends(value)
    return crc32(msgspec.json.encode(value, order="sorted"))


def _ends(items: list[Any]) -> list[Any]:
    half = _SAMPLED_ITEMS // 2
    return items if len(items) <= _SAMPLED_ITEMS else items[:half] + items[-half:]


def _text_of(value: object) -> str:
    return " ".join(islice(_leaves(value), 4 * _SAMPLED_ITEMS))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(islice(value.values(), _SAMPLED_ITEMS))
    if isinstance(value, list | tuple) and value:
        for item in value:
            yield from _leaves(item)
    else:
        yield str(value) if value or value == 0 else ""


def _words(text: str) -> tuple[frozenset[int], frozenset[int]]:
    """The hashes of a text's words, and of each two words in a row."""
    plain = unicodedata.normalize("NFC", _sample(text)).casefold()
    hashes = [crc32(word.encode()) for word in _WORD.findall(plain)]
    pairs = ((first * 31 + (second >> 7)) & _HASH_MASK for first, second in pairwise(hashes))
    return frozenset(each & _HASH_MASK for each in hashes), frozenset(pairs)


def _sample(text: str) -> str:
    """Windows spread evenly from the start of a long text to its end."""
    if len(text) <= _SAMPLED_CHARS:
        return text
    width = _SAMPLED_CHARS // _SAMPLE_WINDOWS
    step = (len(text) - width) // (_SAMPLE_WINDOWS - 1)
    return " ".join(text[n * step : n * step + width] for n in range(_SAMPLE_WINDOWS))
