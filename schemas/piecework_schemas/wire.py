"""JSON encoding and decoding of the structs, with errors that name the path and the cause."""

import re
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from piecework_schemas import limits
from piecework_schemas.errors import (
    InvalidRequest,
    PieceworkError,
    choose_one_of,
    did_you_mean,
    quoted,
)
from piecework_schemas.money import Money
from piecework_schemas.names import PATTERN_HINTS

T = TypeVar("T")

_LOCATED = re.compile(
    r"(?P<cause>.*?)(?: - at (?P<key>`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL
)
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")
_PATTERN = re.compile(r"Expected `str` matching regex (.*)", re.DOTALL)
_STEP = re.compile(r"\[[^]]*\]|[^.[]+")
_HALF_PAIR = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)
_TOO_DEEP = f"Lists and objects may nest {limits.NESTING_DEPTH} deep at most."

_type_info = cache(inspect.type_info)


# A receipt has a dozen amounts, nearly all of them seen before.
@lru_cache(maxsize=4096, typed=True)
def _write_money(value: object) -> str:
    if isinstance(value, Money):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def _read_money(kind: type, value: object) -> Money:
    if kind is Money:
        return Money.parse(value)
    raise NotImplementedError(kind)


_encoder = msgspec.json.Encoder(enc_hook=_write_money)
encode, encode_lines = _encoder.encode, _encoder.encode_lines


def to_plain(value: object) -> Any:
    """The dicts, lists and scalars that `encode` would write."""
    return msgspec.json.decode(encode(value))


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_read_money)


def load(data: bytes, kind: type[T]) -> T:
    """Read JSON that the platform itself wrote."""
    loaded: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return loaded


def decode(data: bytes, kind: type[T], error: type[PieceworkError] = InvalidRequest) -> T:
    """Read untrusted JSON, or raise `error`."""
    try:
        return load(data.removeprefix(b"\xef\xbb\xbf"), kind)
    except msgspec.ValidationError as fault:
        raise error(explain(fault, kind)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as fault:
        cause = "it has half of a surrogate pair" if _HALF_PAIR.search(data) else fault
        raise error(f"The body is not JSON in UTF-8: {cause}.") from None
    except RecursionError:
        raise error(_TOO_DEEP) from None


def convert(
    value: object,
    kind: type[T],
    error: type[PieceworkError] = InvalidRequest,
    *,
    strict: bool = True,
) -> T:
    """Turn dicts, lists and scalars into `kind`, or raise `error`."""
    try:
        return msgspec.convert(value, kind, strict=strict, dec_hook=_read_money)
    except msgspec.ValidationError as fault:
        raise error(explain(fault, kind)) from None


def explain(fault: msgspec.ValidationError, kind: Any) -> str:
    """Reword a validation error as `path: cause`."""
    located = _LOCATED.fullmatch(str(fault))
    cause, path = (located["cause"], located["path"] or "") if located else (str(fault), "")
    sentence = _reword(cause, kind, path)
    if located and located["key"]:
        sentence = f"one of its keys is wrong: {sentence}"
    return f"{path}: {sentence}" if path else sentence


def _reword(cause: str, kind: Any, path: str) -> str:
    if unknown := _UNKNOWN.fullmatch(cause):
        return _not_a_key(unknown[1], _types_at(kind, path))
    if cause.startswith("Invalid enum value"):
        return _not_a_choice(cause.removeprefix("Invalid enum value "), _types_at(kind, path))
    if missing := _MISSING.fullmatch(cause):
        return f'"{missing[1]}" is required.'
    if wanted := _PATTERN.fullmatch(cause):
        for pattern, hint in PATTERN_HINTS.items():
            if wanted[1] == repr(pattern):
                return f"expected {hint}."
    cause = cause[: limits.MESSAGE_CHARS].replace("`", "")
    return cause[:1].lower() + cause[1:] + ("" if cause.endswith((".", "?")) else ".")


def _not_a_key(given: str, types: list[inspect.Type]) -> str:
    """The key may be misspelt, or stand one level too high."""
    inner = {
        key: _keys([i for outer in types for i in _within(outer, key)]) for key in _keys(types)
    }
    homes = [key for key, keys in inner.items() if given in keys and given not in inner]
    hint = (
        f' It belongs under "{homes[0]}".' if homes else did_you_mean(given, inner.keys() - {given})
    )
    return f"{quoted(given)} is not a known key.{hint}"


def _not_a_choice(given: str, types: list[inspect.Type]) -> str:
    words = [
        str(word) for each in types if isinstance(each, inspect.LiteralType) for word in each.values
    ]
    shown = quoted(given.strip("'\""))
    return f"{shown} is not a choice here.{choose_one_of(words)}"


def _keys(types: list[inspect.Type]) -> list[str]:
    structs = (each for each in types if isinstance(each, inspect.StructType))
    return [field.encode_name for struct in structs for field in struct.fields]


def _types_at(kind: Any, path: str) -> list[inspect.Type]:
    types = _alternatives(_type_info(kind))
    for step in _STEP.findall(path):
        types = [each for outer in types for each in _within(outer, step)]
    return types


def _within(outer: inspect.Type, step: str) -> list[inspect.Type]:
    """The types that one step of a path leads to."""
    match outer:
        case inspect.StructType(fields=fields):
            named = (field.type for field in fields if field.encode_name == step)
            return [each for inner in named for each in _alternatives(inner)]
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            return _alternatives(inner)
    return []


def _alternatives(kind: inspect.Type) -> list[inspect.Type]:
    match kind:
        case inspect.UnionType(types=types):
            return [each for inner in types for each in _alternatives(inner)]
        case inspect.Metadata(type=inner):
            return _alternatives(inner)
    return [kind]


def is_too_deep(value: object) -> bool:
    """Whether lists and objects nest past the limit. Everything downstream may then recurse."""
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(limits.NESTING_DEPTH):
        level = [
            inner
            for item in level
            for inner in (item.values() if isinstance(item, dict) else item)
            if isinstance(inner, (dict, list))
        ]
        if not level:
            return False
    return True
