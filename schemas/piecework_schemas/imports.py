"""Turning a foreign agent into a listing."""

from typing import Literal

from msgspec import Struct

Kind = Literal["a2a", "mcp", "openapi", "openai", "apify"]


class Skipped(Struct, frozen=True):
    """A skill, tool or operation that was not imported."""

    name: str
    reason: str
