"""The client for a seller's LLM, at any OpenAI-compatible endpoint.

Each request stays within the attempt's deadline and its token allowance.
"""

import asyncio
import os
import sys
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from piecework.kit.decisions import Decision, record
from piecework.kit.schemas import schema_of
from piecework.sdk.agent.context import Context
from piecework.sdk.agent.tokens import (
    FEWEST_ANSWER_TOKENS,
    TOKENS_SPENT,
    answer_room,
    count,
    guessed_tokens,
)
from piecework_adapters.llm.dialects import why_unfinished
from piecework_adapters.llm.interfaces import BadAnswer, ModelError
from piecework_adapters.llm.reasoning import Content, text_in, without_reasoning
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest

#: Time reserved before the deadline, to fall back on rules or to report why there is no result.
SPARE_SECONDS = 1.0
_ENDPOINT_MODULE = "piecework_adapters.llm.endpoint"
#: What that module needs. In the SDK distribution, they are the extra "model".
_ENDPOINT_LIBRARIES = ("aiohttp", "httpx2", "openai")
Message = dict[str, Any]
T = TypeVar("T")
ANSWER_TOKENS = 2_000
_OPENAI_URL = "https://api.openai.com/v1"


class Model:
    """Each request keeps within the attempt's deadline, and counts on its `tokens` meter.

    A request that gives nothing of use raises `ModelError`.

    A request is not sent unless its estimated size fits what is left of the meter. Tokens beyond
    the meter's cap are the seller's cost. For an endpoint that ignores tools, give `tools=False`.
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
        if not all(map(find_spec, _ENDPOINT_LIBRARIES)):
            raise InvalidRequest(
                'A model needs the extra "model". Install the SDK again, with [model] after its '
                "wheel's name, or as 'piecework-sdk[model] @ URL'."
            )
        self.name = name
        #: Whether it takes tool calls. The loop clears this when it finds that it does not.
        self.tools = tools
        self._has_taken_tools = False
        self._endpoint = _Endpoint(name, url or _OPENAI_URL, key)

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


class AllowanceSpent(ModelError):
    """The attempt has too little time, or too few tokens, for this request."""


class _Endpoint(Struct, frozen=True):
    model: str
    url: str
    key: str | None


class _Function(Struct):
    name: str
    #: JSON text, by OpenAI's rules. Some servers send the object itself.
    arguments: Any = ""


class _ToolCall(Struct):
    function: _Function


class _AssistantMessage(Struct):
    content: Content = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    message: _AssistantMessage
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: Annotated[int, Meta(ge=0)] | None = None
    total_tokens: Annotated[int, Meta(ge=0)] | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class Completion(Struct, frozen=True):
    """The model's response. Its tokens are counted whether or not it can be used."""

    said: _AssistantMessage
    finish_reason: str | None
    tokens: int

    @property
    def text(self) -> str:
        return without_reasoning(text_in(self.said.content)).strip()

    @property
    def fault(self) -> str | None:
        if reason := why_unfinished(self.finish_reason, self.said.refusal):
            return reason
        return None if self.text or self.said.tool_calls else "The model's answer was empty."

    def usable_text(self) -> str:
        if self.fault or not self.text:
            raise BadAnswer(self.fault or "The model's answer was empty.")
        return self.text


def json_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": True}}


async def complete(
    endpoint: _Endpoint, request: dict[str, Any], context: Context, max_tokens: int
) -> Completion:
    """Raises `BadAnswer` only where the endpoint refuses the request itself."""
    sent_bytes = len(wire.encode(request))
    answer = await _send(endpoint, request, _room(context, sent_bytes, max_tokens), context)
    choice = answer.choices[0]
    usage = answer.usage or _Usage()
    tokens = usage.total_tokens or guessed_tokens(sent_bytes + len(wire.encode(choice.message)))
    input = min(usage.prompt_tokens or guessed_tokens(sent_bytes), tokens)
    count(context, input, tokens - input, is_guess=not (usage.total_tokens and usage.prompt_tokens))
    return Completion(choice.message, choice.finish_reason, tokens)


def _room(context: Context, sent_bytes: int, max_tokens: int) -> int:
    if (room := answer_room(context, sent_bytes)) is None:
        return max_tokens
    if room < min(max_tokens, FEWEST_ANSWER_TOKENS):
        raise AllowanceSpent(TOKENS_SPENT)
    return min(room, max_tokens)


def load_client() -> None:
    """Imports openai. That takes seconds, so the CLI calls this before any attempt is timed."""
    import_module(_ENDPOINT_MODULE)


async def _send(
    endpoint: _Endpoint, request: dict[str, Any], max_tokens: int, context: Context
) -> _Completion:
    # The instance's other calls must not wait for openai to load.
    if not hasattr(sys.modules.get(_ENDPOINT_MODULE), "ModelEndpoint"):
        await asyncio.to_thread(load_client)
    from piecework_adapters.llm.endpoint import ModelEndpoint
    from piecework_adapters.net.outbound import Outbound

    if (seconds := context.seconds_left - SPARE_SECONDS) <= 0:
        raise AllowanceSpent("The task's time is spent.")
    # The seller chose this address, and a model on a private one is common.
    async with Outbound(allow_private=True) as outbound:
        client = ModelEndpoint(outbound, endpoint.url, endpoint.key, round(seconds, 3))
        return await client.complete(endpoint.model, request, max_tokens, _Completion)


@lru_cache(maxsize=1)
def _shared(name: str, url: str | None, key: str | None, tools: str) -> Model:
    """One model for all tasks, so that only the first finds out that it refuses tool calls."""
    if tools not in ("0", "1"):
        raise InvalidRequest("PIECEWORK_AGENT_MODEL_TOOLS must be 0 or 1.")
    return Model(name, url=url, key=key, tools=tools == "1")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
