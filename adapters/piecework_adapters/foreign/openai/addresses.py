"""The root of an OpenAI-compatible API."""

import re

_ROUTE = re.compile(r"(?:/chat/completions|/models)?/*(?=\?|$)")


def api_of(address: str) -> str:
    """People give the root, or the address of one of its routes."""
    return _ROUTE.sub("", address, count=1)
