"""A foreign agent's description, as people save it."""

import json
from itertools import chain
from typing import Any

import msgspec

from piecework_schemas import limits
from piecework_schemas.document_trees import DocumentFault, Node, PastLimit, Rules, number_in, plain
from piecework_schemas.documents import text_of, tree_of
from piecework_schemas.errors import InvalidRequest, TooLarge

_RULES = Rules(limits.SOURCE_BYTES, limits.SOURCE_VALUES, limits.SOURCE_DEPTH, is_foreign=True)
#: The keys on the way to an agent's version, in all kinds of description.
_VERSIONED = ("info", "server", "serverInfo", "data", "actorDefinition")


def parse(content: bytes) -> Any:
    """Dicts with text keys, lists and JSON's scalars."""
    if len(content) > limits.SOURCE_BYTES:
        raise TooLarge(f"A description to import may have {limits.SOURCE_BYTES:,} bytes at most.")
    # Counted first, since reading so many would take seconds.
    if content.count(b",") > limits.SOURCE_VALUES:
        raise TooLarge(f"A description to import may hold {limits.SOURCE_VALUES:,} values at most.")
    text = text_of(content)
    try:
        return _flawless_json(text)
    except (ValueError, RecursionError):
        return _with_lines(text)


def _flawless_json(text: str) -> Any:
    """Several times quicker. Raises ValueError wherever `_with_lines` might read it otherwise."""
    document = json.loads(
        text,
        object_pairs_hook=_entries,
        parse_int=number_in,
        parse_float=number_in,
        parse_constant=number_in,
    )
    msgspec.json.encode(document)  # It refuses half of a surrogate pair.
    _require_within_limits(document)
    if _has_number_as_version(document):
        raise ValueError("a version has lost its spelling")
    return document


def _entries(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return entries


def _require_within_limits(document: Any) -> None:
    level, values = [document], 0
    for _ in range(limits.SOURCE_DEPTH + 1):
        values += len(level)
        holders = (each for each in level if isinstance(each, dict | list))
        level = [*chain.from_iterable(h.values() if isinstance(h, dict) else h for h in holders)]
    if level or values > limits.SOURCE_VALUES:
        raise ValueError("it is past a limit")


def _has_number_as_version(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    within = map(value.get, _VERSIONED)
    return type(value.get("version")) in (int, float) or any(map(_has_number_as_version, within))


def _with_lines(text: str) -> Any:
    try:
        root = tree_of(text, _RULES)
    except DocumentFault as fault:
        raise (TooLarge if isinstance(fault, PastLimit) else InvalidRequest)(str(fault)) from None
    _spell_versions(root)
    return plain(root)


def _spell_versions(node: Node) -> None:
    """As a number, the version 1.10 would be 1.1."""
    for key, child in node.value.items() if isinstance(node.value, dict) else ():
        if key == "version" and type(child.value) in (int, float):
            child.value = child.spelling
        elif key in _VERSIONED:
            _spell_versions(child)
