"""Calls an OpenAI-compatible chat endpoint, or a seller's endpoint that runs function calls.

A request is sent again only if the endpoint refuses to stream, or refuses the name of the cap on
tokens. The marketplace decides on retries.
"""

from contextlib import closing
from http import HTTPStatus
from typing import Any

import msgspec
from yarl import URL

from piecework_adapters.connectors import http_responses
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access, Call
from piecework_adapters.connectors.documents import document_in, download, is_saved_file
from piecework_adapters.connectors.openai.chunks import (
    NOT_OPENAI,
    Choice,
    Completion,
    Tokens,
    read_stream,
)
from piecework_adapters.connectors.openai.prompts import Prompt, StructuredOutput, prompt_for
from piecework_adapters.connectors.openai.reading import api_of
from piecework_adapters.llm.dialects import (
    BROKEN_OFF,
    OUT_OF_TOKENS,
    Dialect,
    dialect_of,
    may_refuse_cap,
)
from piecework_adapters.net.outbound import Response
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput
from piecework_schemas.messages import Failure, Result, Success, Usage
from piecework_schemas.runtimes import INPUT_TOKENS, OUTPUT_TOKENS, TOKENS, ChatRoute, OpenAiRuntime
from piecework_schemas.text import NotText

_JSON = {"Accept": "application/json", "Content-Type": "application/json"}
_EVENTS = "text/event-stream"
#: Without the option, a stream has no usage.
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}


async def describe(access: Access, source: Source) -> Any:
    """Fetches an endpoint's list of models, or a saved file.

    The key is sent only to an endpoint.
    """
    address = source.source_url or ""
    if is_saved_file(address):
        return await document_in(await download(access, address, {}))
    root, mark, query = api_of(address).partition("?")
    response = await download(access, f"{root}/models{mark}{query}", access.keyed_headers())
    if source.target and response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return {"data": []}
    return await document_in(response)


async def call(runtime: OpenAiRuntime, call: Call) -> Result:
    route = runtime.routes[call.assignment.capability]
    if runtime.model is None:
        return await _call_function(runtime.url or "", route.function or "", call)
    return await _call_chat(runtime, route, call)


async def _call_chat(runtime: OpenAiRuntime, route: ChatRoute, call: Call) -> Result:
    prompt, cap = await prompt_for(route, call), call.assignment.max_meters.get(TOKENS)
    structure = StructuredOutput(route) if route.outputs or route.optional_outputs else None
    answer_tokens = _answer_tokens(route, prompt, cap)
    request: dict[str, Any] = {"model": runtime.model, "messages": prompt.messages}
    if route.temperature is not None:
        request["temperature"] = route.temperature
    if structure:
        request["response_format"] = structure.response_format
    if route.sends_fields:
        request |= {"input": call.assignment.input, "idempotency_key": call.assignment.step_id}
    # An answer that the customer's cap cuts off is free, so it must not have been read by then.
    is_streamed = call.streams and not structure and answer_tokens == route.max_answer_tokens
    answer = await _ask(runtime, request | _STREAM if is_streamed else request, answer_tokens, call)
    if is_streamed and _refuses_streams(answer):
        answer = await _ask(runtime, request, answer_tokens, call)
    completion = _completion(answer) if isinstance(answer, Response) else answer
    if isinstance(completion, Failure):
        return completion
    data = _data(completion.choices[0], route, structure, answer_tokens)
    return data if isinstance(data, Failure) else Success(data, _usage(completion.usage, cap))


def _answer_tokens(route: ChatRoute, prompt: Prompt, cap: int | None) -> int:
    if cap is None:
        return route.max_answer_tokens
    if prompt.estimated_tokens >= cap:
        raise InvalidInput(
            f"The input has about {prompt.estimated_tokens:,} tokens, and this call may use "
            f"{cap:,} with its answer. Shorten the input, or raise max_price."
        )
    return min(route.max_answer_tokens, cap - prompt.estimated_tokens)


def _refuses_streams(answer: object) -> bool:
    return isinstance(answer, Response) and answer.status in (400, 422) and b"stream" in answer.body


async def _ask(
    runtime: OpenAiRuntime, request: dict[str, Any], tokens: int, call: Call
) -> Response | Completion | Failure:
    """Sends the request, with the cap under the name that the endpoint takes."""
    url = URL(runtime.url or "")
    url = url.with_path(
        f"{url.raw_path.rstrip('/')}/chat/completions", encoded=True, keep_query=True
    )
    dialect = dialect_of(runtime.url or "", runtime.model or "")
    for cap in dialect.caps(tokens):
        answer = await _exchange(url, request | cap, call, dialect)
        if not isinstance(answer, Response) or answer.status < 300:
            dialect.note_accepted(cap)
            break
        # Another marketplace takes either name, and may have run its agent before it refused.
        if "idempotency_key" in request or not may_refuse_cap(answer.status, answer.body):
            break
    return answer


async def _exchange(
    url: URL, request: dict[str, Any], call: Call, dialect: Dialect
) -> Response | Completion | Failure:
    access, seconds = call.access, call.assignment.timeout_seconds
    headers, max_bytes = _JSON | access.keyed_headers(), limits.RESULT_BYTES
    if "stream" in request:
        headers = headers | {"Accept": f"{_EVENTS}, application/json"}
        max_bytes = limits.STREAM_BYTES
    stream = await access.outbound.open(
        "POST",
        url,
        headers=headers,
        body=wire.encode(request),
        timeout_seconds=seconds,
        max_bytes=max_bytes,
    )
    with closing(stream):
        if stream.status < 300 and _EVENTS in stream.headers.get("Content-Type", "").lower():
            return await read_stream(stream, call, dialect)
        return await stream.whole()


def _completion(response: Response) -> Completion | Failure:
    if not 200 <= response.status < 300:
        is_input = response.status != HTTPStatus.NOT_FOUND
        return http_responses.failure_of(response, is_repeatable=True, may_blame_input=is_input)
    try:
        return msgspec.json.decode(response.body, type=Completion)
    except (ValueError, RecursionError):
        failure = http_responses.failure_in_body(http_responses.error_body(response))
        return failure or NOT_OPENAI


def _data(
    choice: Choice, route: ChatRoute, structure: StructuredOutput | None, answer_tokens: int
) -> dict[str, Any] | Failure:
    if failure := _shortfall(choice, answer_tokens):
        return failure
    if not (text := choice.message.answer):
        return Failure("empty_answer", "The model's answer was empty.")
    if structure is None:
        return {"result" if route.function else "reply": text}
    if (data := structure.read(text)) is None:
        return Failure(
            "bad_answer", "The model did not answer with the JSON that it was asked for."
        )
    return data


def _shortfall(choice: Choice, answer_tokens: int) -> Failure | None:
    """The failure for a refused or incomplete answer.

    It is free, so it includes none of the text.
    """
    if choice.message.refusal:
        return Failure("refused", f"The model refused: {choice.message.refusal}")
    if choice.finish_reason == "content_filter":
        return Failure("refused", "The endpoint's content filter stopped the answer.")
    if choice.finish_reason in BROKEN_OFF:
        return Failure("upstream_error", f"The model stopped early: {choice.finish_reason}.")
    if choice.finish_reason in OUT_OF_TOKENS:
        return Failure("cut_off", f"The model's answer was cut off at {answer_tokens:,} tokens.")
    if choice.message.tool_calls:
        return Failure("bad_answer", "The model called a tool instead of answering.")
    return None


def _usage(tokens: Tokens | None, cap: int | None) -> Usage | None:
    """The tokens to bill. If the endpoint reports none, no estimate is billed in their place."""
    if tokens is None:
        return None
    input, output = tokens.prompt_tokens or 0, tokens.completion_tokens or 0
    total = min(tokens.total_tokens or input + output, limits.METER_UNITS if cap is None else cap)
    return Usage(meters={TOKENS: total, INPUT_TOKENS: input, OUTPUT_TOKENS: output})


async def _call_function(url: str, function: str, call: Call) -> Result:
    """Posts a function call to the seller's endpoint, in the form in which a model writes one."""
    access, assignment = call.access, call.assignment
    called = {"name": function, "arguments": wire.encode(assignment.input).decode()}
    response = await access.outbound.request(
        "POST",
        url,
        headers=access.keyed_headers() | {"Content-Type": "application/json"},
        body=wire.encode({"id": assignment.step_id, "type": "function", "function": called}),
        timeout_seconds=assignment.timeout_seconds,
        max_bytes=limits.RESULT_BYTES,
    )
    if not 200 <= response.status < 300:
        return http_responses.failure_of(response, is_repeatable=False, input=assignment.input)
    try:
        result = http_responses.json_or_text(response)
    except NotText as fault:
        return http_responses.unreadable(fault)
    return http_responses.failure_in_body(result, assignment.input) or Success({"result": result})
