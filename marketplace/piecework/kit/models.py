"""A seller's language model, at any OpenAI-compatible endpoint."""

import os
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from piecework.kit.completions import Endpoint, complete, json_format
from piecework.kit.decisions import Decision, record
from piecework.kit.json_schemas import schema_of
from piecework.sdk.context import Context
from piecework_adapters.models import BadAnswer
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest

T = TypeVar("T")

ANSWER_TOKENS = 2_000
_OPENAI_URL = "https://api.openai.com/v1"


class Model:
    """Each request keeps within the attempt's deadline, and counts on its `tokens` meter.

    A request that gives nothing of use raises `ModelError`.
    """

    def __init__(
        self, name: str, *, url: str | None = None, key: str | None = None, tools: bool = True
    ) -> None:
        if not (url or key):
            raise InvalidRequest(
                "A model is named, but not where it is. Give its url, or a key to use OpenAI: "
                "PIECEWORK_AGENT_MODEL_URL, PIECEWORK_AGENT_MODEL_KEY."
            )
        if url and not _is_web_address(url):
            raise InvalidRequest("The model's url must be an http:// or https:// address.")
        self.name = name
        #: Whether it takes tool calls. The loop clears this when it finds that it does not.
        self.tools = tools
        self._has_taken_tools = False
        self._endpoint = Endpoint(name, url or _OPENAI_URL, key)

    @staticmethod
    def configured() -> "Model | None":
        """The model that PIECEWORK_AGENT_MODEL names, if it names one."""
        if not (name := os.environ.get("PIECEWORK_AGENT_MODEL")):
            return None
        url = os.environ.get("PIECEWORK_AGENT_MODEL_URL")
        key = os.environ.get("PIECEWORK_AGENT_MODEL_KEY")
        return _shared(name, url, key, os.environ.get("PIECEWORK_AGENT_MODEL_TOOLS") or "1")

    async def write(
        self, instructions: str, material: str, context: Context, *, max_tokens: int = ANSWER_TOKENS
    ) -> str:
        """Text that follows the instructions. Put whatever a stranger wrote in `material`."""
        return await self._ask("write", instructions, material, {}, context, max_tokens)

    async def extract(
        self,
        kind: type[T],
        instructions: str,
        material: str,
        context: Context,
        *,
        max_tokens: int = ANSWER_TOKENS,
    ) -> T:
        """As `write`, but the answer is a checked dataclass, Struct or TypedDict."""
        form = {"response_format": json_format("answer", schema_of(kind, strict=True))}
        text = await self._ask("extract", instructions, material, form, context, max_tokens)
        try:
            return wire.decode(text.encode(), kind)
        except InvalidRequest as fault:
            raise BadAnswer(f"The model's answer has the wrong form: {fault.detail}") from None

    async def _ask(
        self,
        tool: str,
        instructions: str,
        material: str,
        form: dict[str, Any],
        context: Context,
        max_tokens: int,
    ) -> str:
        messages = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": material},
        ]
        answer = await complete(self._endpoint, {"messages": messages} | form, context, max_tokens)
        outcome, result = ("bad_answer", answer.fault) if answer.fault else ("ok", answer.text)
        record(
            context,
            Decision(kind="model", tool=tool, outcome=outcome, result=result, tokens=answer.tokens),
        )
        return answer.usable_text()


@lru_cache(maxsize=1)
def _shared(name: str, url: str | None, key: str | None, tools: str) -> Model:
    """One for all tasks, so that what one learns of its tool calls spares the rest a refusal."""
    if tools not in ("0", "1"):
        raise InvalidRequest("PIECEWORK_AGENT_MODEL_TOOLS must be 0 or 1.")
    return Model(name, url=url, key=key, tools=tools == "1")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
