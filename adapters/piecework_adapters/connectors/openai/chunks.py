"""Chat completions as an endpoint sends them: whole, or as a stream of chunks."""

from collections.abc import AsyncIterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from piecework_adapters.connectors import http_responses
from piecework_adapters.connectors.calls import Call
from piecework_adapters.llm.dialects import Dialect
from piecework_adapters.llm.reasoning import (
    AnswerStream,
    Content,
    text_in,
    untagged_reasoning_end,
    without_reasoning,
)
from piecework_adapters.net.lines import lines_of
from piecework_adapters.net.outbound import Broken
from piecework_schemas.messages import Delta, Failure, Retraction, Usage
from piecework_schemas.runtimes import TOKENS

NOT_OPENAI = Failure("bad_answer", "The answer is not in OpenAI's format.")
_Count = Annotated[int, Meta(ge=0)]


class Message(Struct):
    content: Content = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None

    @property
    def answer(self) -> str:
        return without_reasoning(text_in(self.content)).strip()


class Choice(Struct):
    message: Message
    finish_reason: str | None = None


class Tokens(Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None


class Completion(Struct):
    choices: Annotated[list[Choice], Meta(min_length=1)]
    usage: Tokens | None = None


class _ChunkChoice(Struct):
    delta: Message | None = None
    finish_reason: str | None = None


class _Chunk(Struct):
    choices: list[_ChunkChoice] | None = None
    usage: Tokens | None = None
    error: Any = None


class _Assembly:
    """Puts a completion together from its chunks, and reports its text as it grows."""

    def __init__(self, call: Call, dialect: Dialect) -> None:
        self.choice = Choice(Message())
        self.usage: Tokens | None = None
        self._call = call
        self._dialect = dialect
        self._answer = AnswerStream(is_held=dialect.omits_opening_tag)
        self._pieces: list[str] = []
        self._reported = 0
        self._has_begun = False
        self._held_space = ""

    def add(self, chunk: _Chunk) -> None:
        self.usage, message = chunk.usage or self.usage, self.choice.message
        for choice in (chunk.choices or [])[:1]:
            self.choice.finish_reason = choice.finish_reason or self.choice.finish_reason
            if delta := choice.delta:
                self._pieces += filter(None, [text_in(delta.content)])
                message.refusal = (message.refusal or "") + (delta.refusal or "")
                message.tool_calls = message.tool_calls or delta.tool_calls

    def report(self) -> None:
        """The result has no white space at its ends, so that is held back.

        Usage comes only at the end. Until then a chunk counts as one token, the least it can be.
        """
        text = self._held_space + self._answer.add("".join(self._pieces[self._reported :]))
        text, self._reported = text if self._has_begun else text.lstrip(), len(self._pieces)
        piece = text.rstrip()
        self._held_space, self._has_begun = text[len(piece) :], self._has_begun or bool(piece)
        self._call.report(Delta(piece, usage=Usage(meters={TOKENS: self._reported})))

    def completion(self) -> Completion:
        self.choice.message.content = text = "".join(self._pieces)
        self._dialect.omits_opening_tag = untagged_reasoning_end(text) > 0
        if not self.choice.message.answer.startswith(self._answer.shown.strip()):
            self._call.report(Retraction())
        return Completion([self.choice], self.usage)


async def read_stream(
    body: AsyncIterable[bytes], call: Call, dialect: Dialect
) -> Completion | Failure:
    assembly = _Assembly(call, dialect)
    async for lines in lines_of(body):
        for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            if data == b"[DONE]":
                return assembly.completion()
            if isinstance(chunk := _chunk_in(data), Failure):
                return chunk
            assembly.add(chunk)
        assembly.report()
    if not assembly.choice.finish_reason:
        raise Broken("The model's answer broke off.")
    return assembly.completion()


def _chunk_in(data: bytes) -> _Chunk | Failure:
    try:
        chunk = msgspec.json.decode(data or b"{}", type=_Chunk)
    except (ValueError, RecursionError):
        return NOT_OPENAI
    failure = chunk.error and http_responses.failure_in_body({"error": chunk.error})
    return failure or chunk
