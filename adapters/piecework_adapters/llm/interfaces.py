"""The interfaces of chat models and embedders, and their errors.

The endpoint and its key are the operator's secrets, so no error here holds either.
"""

from collections.abc import Sequence
from typing import Any, Protocol


class ModelError(Exception):
    """A model gave nothing that can be used."""


class ModelUnavailable(ModelError):
    """No request would succeed now: an outage, a time-out, a bad key or a wrong model name."""


class BadAnswer(ModelError):
    """This request was refused, or its answer was cut off or empty. Another may succeed."""


class ChatModel(Protocol):
    async def ask(
        self,
        messages: list[dict[str, str]],
        schema: dict[str, Any],
        *,
        name: str,
        temperature: float | None,
        max_tokens: int,
    ) -> str:
        """JSON text for a strict schema. Not every endpoint enforces it, so check the text.

        `max_tokens` also counts a reasoning model's hidden tokens.
        """


class Embedder(Protocol):
    #: Vectors can be compared only if they were made under the same name.
    name: str

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """A vector of unit length for each text, in order. A long text counts by its beginning."""
