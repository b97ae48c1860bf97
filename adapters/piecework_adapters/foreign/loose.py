"""The parts of a foreign document, where a part of the wrong type counts as missing."""

from typing import Any

#: How many of a list of servers, media types or other alternatives are looked at.
ALTERNATIVES = 50


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    """YAML reads a version or a port as a number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return ""
    return str(value).replace("\0", "").strip()
