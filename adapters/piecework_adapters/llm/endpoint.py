"""Chat and embeddings from any OpenAI-compatible endpoint."""

import math
from collections.abc import Awaitable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import openai
from msgspec import Meta, Struct

from piecework_adapters.llm.dialects import dialect_of, may_refuse_cap, why_unfinished
from piecework_adapters.llm.interfaces import BadAnswer, ModelUnavailable
from piecework_adapters.llm.reasoning import Content, text_in, without_reasoning
from piecework_adapters.net.loop_stalls import Stopwatch
from piecework_adapters.net.outbound import Outbound
from piecework_adapters.net.sdk_transport import GuardedTransport, client_over
from piecework_schemas import limits
from piecework_schemas.documents.reader import unfenced

_ANSWER_BYTES = 8 * limits.MIB
_JSON = {"Accept": "application/json", "Content-Type": "application/json"}
_TEXTS_PER_REQUEST = 32
_EMBEDDED_CHARS = 2_000
#: The most that pgvector stores.
_DIMENSIONS = 16_000
_REFUSALS = frozenset({400, 413, 422})
_ADVICE = {
    401: " Check its key.",
    403: " Check its key.",
    404: " Check its address and the model's name.",
}
_Answer = TypeVar("_Answer")


class _Message(Struct):
    content: Content = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class _Embedding(Struct):
    embedding: Annotated[list[float], Meta(max_length=_DIMENSIONS)]
    index: int = 0


class _Embeddings(Struct):
    data: list[_Embedding]


class _TemperatureRefused(BadAnswer):
    """Reasoning models accept only their default temperature."""


class _CapRefused(BadAnswer):
    """The endpoint may know the cap on tokens by another name."""


class ModelEndpoint:
    """A request is tried twice at most, and both tries share `timeout_seconds`."""

    def __init__(self, outbound: Outbound, url: str, key: str | None, timeout_seconds: float):
        headers = _JSON | ({"Authorization": f"Bearer {key}"} if key else {})
        # The openai package adds headers from OPENAI_* variables, which are not this endpoint's.
        guarded = GuardedTransport(
            outbound, headers, timeout_seconds, _ANSWER_BYTES, only_own_headers=True
        )
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._stalls = outbound.stalls
        client = openai.AsyncOpenAI(
            base_url=url,
            api_key="set by the transport",
            max_retries=1,
            http_client=client_over(guarded),
        )
        # The package's own types accept any answer, so the raw one is checked instead.
        self._completions = client.chat.completions.with_raw_response
        self.embeddings = client.embeddings.with_raw_response

    async def complete(
        self, model: str, request: dict[str, Any], max_tokens: int, kind: type[_Answer]
    ) -> _Answer:
        """Asks for a chat completion, with the cap under the name that the endpoint takes."""
        dialect = dialect_of(self._url, model)
        for cap in dialect.caps(max_tokens):
            capped: dict[str, Any] = request | cap
            try:
                answer = await self.read(self._completions.create(model=model, **capped), kind)
            except _CapRefused as refused:
                refusal = refused
            else:
                dialect.note_accepted(cap)
                return answer
        raise refusal

    async def read(self, request: Awaitable[Any], kind: type[_Answer]) -> _Answer:
        try:
            async with Stopwatch(self._stalls).timeout(self._timeout_seconds):
                return msgspec.json.decode((await request).content, type=kind)
        except TimeoutError:
            reason = f"It did not answer within {self._timeout_seconds:g} s."
        except openai.APIConnectionError as fault:
            reason = str(fault.__cause__)
        except openai.APIStatusError as fault:
            if fault.status_code in _REFUSALS:
                raise _refusal(fault) from None
            reason = f"It answered {fault.status_code}.{_ADVICE.get(fault.status_code, '')}"
        except (ValueError, RecursionError):
            reason = "Its answer is not in OpenAI's format."
        raise ModelUnavailable(f"The model is unavailable. {reason}")


class EndpointChat:
    def __init__(self, endpoint: ModelEndpoint, model: str) -> None:
        self._endpoint = endpoint
        self._model = model
        self._takes_temperature = True

    async def ask(
        self,
        messages: list[dict[str, str]],
        schema: dict[str, Any],
        *,
        name: str,
        temperature: float | None,
        max_tokens: int,
    ) -> str:
        form = {
            "type": "json_schema",
            "json_schema": {"name": name, "schema": schema, "strict": True},
        }

        async def complete(temperature: float | openai.Omit) -> str:
            request = {"messages": messages, "response_format": form, "temperature": temperature}
            answer = await self._endpoint.complete(self._model, request, max_tokens, _Completion)
            return _text(answer.choices[0])

        if temperature is None or not self._takes_temperature:
            return await complete(openai.omit)
        try:
            return await complete(temperature)
        except _TemperatureRefused:
            self._takes_temperature = False
            return await complete(openai.omit)


class EndpointEmbedder:
    def __init__(self, endpoint: ModelEndpoint, model: str) -> None:
        self.name = model
        self._endpoint = endpoint

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), _TEXTS_PER_REQUEST):
            vectors += await self._embed_batch(texts[start : start + _TEXTS_PER_REQUEST])
        return vectors

    async def _embed_batch(self, texts: Sequence[str]) -> list[list[float]]:
        # OpenAI refuses an empty text.
        shortened = [text[:_EMBEDDED_CHARS] or " " for text in texts]
        request = self._endpoint.embeddings.create(
            model=self.name, input=shortened, encoding_format="float"
        )
        answers = (await self._endpoint.read(request, _Embeddings)).data
        if len(answers) != len(texts):
            raise BadAnswer(f"The model gave {len(answers)} vectors for {len(texts)} texts.")
        return [_unit(each.embedding) for each in sorted(answers, key=lambda each: each.index)]


def _refusal(fault: openai.APIStatusError) -> BadAnswer:
    """The endpoint's message may repeat the key or the prompt, so it is left out."""
    reason = f"The model's endpoint refused the request with {fault.status_code}."
    said = fault.response.text.lower()
    if "temperature" in said and "max_completion_tokens" not in said:
        return _TemperatureRefused(reason)
    is_about_cap = may_refuse_cap(fault.status_code, fault.response.content)
    return _CapRefused(reason) if is_about_cap else BadAnswer(reason)


def _text(choice: _Choice) -> str:
    if reason := why_unfinished(choice.finish_reason, choice.message.refusal):
        raise BadAnswer(reason)
    if not (text := without_reasoning(text_in(choice.message.content)).strip()):
        raise BadAnswer("The model's answer was empty.")
    return unfenced(text).strip()


def _unit(vector: list[float]) -> list[float]:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise BadAnswer("The model gave a vector with no direction.")
    return [value / length for value in vector]
