"""Downloading and parsing the JSON or YAML document that describes an agent.

Such documents are often malformed, so `as_dict`, `as_list` and `as_str` treat a value of the wrong
type as missing.
"""

import asyncio
import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

import msgspec
from yarl import URL

from piecework_adapters.connectors.calls import Access
from piecework_adapters.net import ssrf
from piecework_adapters.net.outbound import Response
from piecework_schemas import limits
from piecework_schemas.documents.reader import text_of, tree_of
from piecework_schemas.documents.tree import (
    DocumentFault,
    DocumentRules,
    Node,
    PastLimit,
    number_in,
    plain,
)
from piecework_schemas.errors import InvalidRequest, TooLarge

_RULES = DocumentRules(
    limits.SOURCE_BYTES, limits.SOURCE_VALUES, limits.SOURCE_DEPTH, is_foreign=True
)
#: The keys under which the various kinds of description keep the agent's version.
_VERSIONED = ("info", "server", "serverInfo", "data", "actorDefinition")
_SECONDS = 30
#: How many of a list of servers, media types or other alternatives are looked at.
ALTERNATIVES = 50


async def download(access: Access, url: str, headers: Mapping[str, str]) -> Response:
    return await access.outbound.request(
        "GET",
        url,
        headers={"Accept": "application/json, */*;q=0.5", **access.headers, **headers},
        body=None,
        timeout_seconds=_SECONDS,
        max_bytes=limits.SOURCE_BYTES,
    )


async def document_in(response: Response) -> Any:
    """Parses in a thread, because the largest documents take seconds."""
    if not 200 <= response.status < 300:
        raise InvalidRequest(
            f"The source answered HTTP {response.status}. "
            "Check its address and the credential, or import a saved copy."
        )
    return await asyncio.to_thread(parse, response.body)


def parse(content: bytes) -> Any:
    """Parses JSON or YAML into dicts with string keys, lists and JSON scalars."""
    if len(content) > limits.SOURCE_BYTES:
        raise TooLarge(f"A description to import may have {limits.SOURCE_BYTES:,} bytes at most.")
    # Counted first, since reading so many would take seconds.
    if content.count(b",") > limits.SOURCE_VALUES:
        raise TooLarge(f"A description to import may hold {limits.SOURCE_VALUES:,} values at most.")
    text = text_of(content)
    try:
        return _parse_json(text)
    except (ValueError, RecursionError):
        return _parse_with_positions(text)


def _parse_json(text: str) -> Any:
    """The fast path for well-formed JSON, which is several times quicker.

    Raises ValueError wherever `_parse_with_positions` might give a different result.
    """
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


def _parse_with_positions(text: str) -> Any:
    try:
        root = tree_of(text, _RULES)
    except DocumentFault as fault:
        raise (TooLarge if isinstance(fault, PastLimit) else InvalidRequest)(str(fault)) from None
    _spell_versions(root)
    return plain(root)


def _spell_versions(node: Node) -> None:
    """Keeps versions as they were written. As a number, the version 1.10 would be 1.1."""
    for key, child in node.value.items() if isinstance(node.value, dict) else ():
        if key == "version" and type(child.value) in (int, float):
            child.value = child.spelling
        elif key in _VERSIONED:
            _spell_versions(child)


def is_saved_file(address: str) -> bool:
    """Whether a URL is a static file, which may be hosted elsewhere and gets no credential."""
    return address.partition("?")[0].lower().endswith((".json", ".yaml", ".yml"))


def is_local(url: URL) -> bool:
    """Whether the address is valid only on its author's own machine or network."""
    if address := ssrf.literal_address(url.raw_host or ""):
        return address.is_loopback or address.is_unspecified
    return (url.host or "").endswith(".local")


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_str(value: Any) -> str:
    """Also accepts numbers, because YAML reads a version or a port as one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return ""
    return str(value).replace("\0", "").strip()
