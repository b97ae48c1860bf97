"""Turning a foreign agent into a listing."""

from msgspec import Struct


class Skipped(Struct, frozen=True):
    """A skill, tool or operation that was not imported."""

    name: str
    reason: str
