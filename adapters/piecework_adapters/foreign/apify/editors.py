"""An input's `editor` says what its schema leaves out."""

import html
import re
from typing import Any

from piecework_adapters.foreign.loose import table, text
from piecework_schemas import limits, wire

_EXAMPLE_CHARS = 200
_CODE = "is code, which runs with your Apify token within its reach"
_STORAGE = "names storage in your Apify account"
_TAG = re.compile(r"</?(?P<name>[a-zA-Z]+)(?:\s[^<>]*)?/?>")
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def _list_of(*required: str, **optional: Any) -> dict[str, Any]:
    properties = dict.fromkeys(required, _TEXT) | optional
    return {"items": {"type": "object", "properties": properties, "required": list(required)}}


_IMPLIED: dict[str, dict[str, Any]] = {
    "stringList": {"items": _TEXT},
    "keyValue": _list_of("key", "value"),
    "globs": _list_of("glob"),
    "pseudoUrls": _list_of("purl"),
    "requestListSources": _list_of(url=_TEXT, requestsFromUrl=_TEXT, method=_TEXT),
    "proxy": {
        "properties": {
            "useApifyProxy": {"type": "boolean"},
            "apifyProxyGroups": _TEXTS,
            "apifyProxyCountry": _TEXT,
            "proxyUrls": _TEXTS,
        }
    },
}


def as_json_schema(written: Any) -> dict[str, Any]:
    entry = table(written)
    return _IMPLIED.get(text(entry.get("editor")), {}) | entry | {"description": _about(entry)}


def danger_of(written: Any) -> str | None:
    """Why a seller may not want customers to set this input."""
    entry = table(written)
    if entry.get("editor") in ("javascript", "python"):
        return _CODE
    if entry.get("editor") == "resourcePicker" or "resourceType" in entry:
        return _STORAGE
    if entry.get("isSecret") is True:
        return "is a secret, and a task's input is not kept secret"
    return "is hidden by the actor's author" if entry.get("editor") == "hidden" else None


def uses_the_token(written: Any) -> bool:
    return danger_of(written) in (_CODE, _STORAGE)


def plain_text(markup: Any) -> str:
    def gap(tag: re.Match[str]) -> str:
        return " " if tag["name"].lower() in ("br", "p", "li", "div") else ""

    untagged = _TAG.sub(gap, text(markup)[: 2 * limits.DESCRIPTION_CHARS])
    return " ".join(html.unescape(untagged).split())


def _about(entry: dict[str, Any]) -> str:
    """Apify shows a `prefill` in its form, but only a `default` reaches a run."""
    sentences = [plain_text(entry.get("description")) or plain_text(entry.get("title"))]
    if unit := text(entry.get("unit")):
        sentences.append(f"Unit: {unit}.")
    example = entry.get("prefill", entry.get("example"))
    shown = wire.encode(example).decode()
    if example and len(shown) <= _EXAMPLE_CHARS and entry.get("isSecret") is not True:
        sentences.append(f"For example: {shown}")
    return " ".join(sentences)
