"""Asking the model for its next move: by tool calls, or else by structured output."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from piecework.kit.completions import Completion, Message, complete, json_format
from piecework.kit.json_schemas import Schema
from piecework.kit.models import ANSWER_TOKENS, Model
from piecework.kit.observations import Call
from piecework.kit.trimming import as_json
from piecework.sdk.context import Context
from piecework_adapters.models import BadAnswer
from piecework_schemas import limits, wire

CALLS_PER_MOVE = 10
ANSWER = "answer"
_FORM = (
    'Reply with one JSON object. To use a tool, set "tool" to its name and "arguments" to the '
    f'text of a JSON object. To answer the customer, set "tool" to "{ANSWER}" and write "text". '
    "The tools:\n"
)
_FENCE = re.compile(r"\A```(?:json)?|```\Z")


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Schema


class Move(Struct, frozen=True):
    """Calls to make; or else an answer; or else why the model's reply is of no use."""

    tokens: int
    calls: Sequence[Call] = ()
    text: str = ""
    fault: str | None = None


class _Written(Struct):
    tool: str
    arguments: Any = ""
    text: str = ""


async def next_move(
    model: Model, messages: list[Message], tools: Sequence[Tool], context: Context
) -> Move:
    if not model.tools:
        return await _by_structure(model, messages, tools, context)
    try:
        move = await _by_tool_calls(model, messages, tools, context)
        model._has_taken_tools = True
    except BadAnswer:
        move = await _by_structure(model, messages, tools, context)
        # Some endpoints refuse one request for a badly written call, and take the next.
        model.tools = model._has_taken_tools
    return move


async def _by_tool_calls(
    model: Model, messages: list[Message], tools: Sequence[Tool], context: Context
) -> Move:
    listed = [{"type": "function", "function": tool._asdict()} for tool in tools]
    request = {"messages": list(_merged(messages)), "tools": listed}
    answer = await complete(model._endpoint, request, context, ANSWER_TOKENS)
    if answer.fault:
        return Move(answer.tokens, fault=answer.fault)
    wanted = [each.function for each in answer.said.tool_calls or ()][:CALLS_PER_MOVE]
    return Move(answer.tokens, [_call(each.name, each.arguments) for each in wanted], answer.text)


async def _by_structure(
    model: Model, messages: list[Message], tools: Sequence[Tool], context: Context
) -> Move:
    system, *rest = messages
    listed = "\n".join(as_json(tool._asdict()) for tool in tools)
    system = system | {"content": f"{system['content']}\n\n{_FORM}{listed}"}
    request = {
        "messages": list(_merged([system, *map(_in_words, rest)])),
        "response_format": json_format("move", _move_schema(tools)),
    }
    return _read(await complete(model._endpoint, request, context, ANSWER_TOKENS))


def _read(answer: Completion) -> Move:
    if answer.fault:
        return Move(answer.tokens, fault=answer.fault)
    try:
        written = msgspec.json.decode(_FENCE.sub("", answer.text), type=_Written)
    except (msgspec.DecodeError, RecursionError):
        return Move(answer.tokens, fault="The reply is not the JSON object that was asked for.")
    if written.tool != ANSWER:
        return Move(answer.tokens, [_call(written.tool, written.arguments)])
    text = written.text.strip()
    return Move(answer.tokens, text=text, fault=None if text else "The answer was empty.")


def _call(name: str, arguments: object) -> Call:
    # A made-up name goes back to the endpoint in the history, where it must be well formed.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[: limits.NAME_CHARS] or "_"
    try:
        read = msgspec.json.decode(arguments) if arguments and type(arguments) is str else arguments
    except (msgspec.DecodeError, RecursionError):
        return Call(name, None)
    read = read or {}
    return Call(name, read if isinstance(read, dict) and not wire.is_too_deep(read) else None)


def _move_schema(tools: Sequence[Tool]) -> Schema:
    """Arguments are JSON within a string, because a strict schema cannot hold every skill's."""
    properties = {
        "tool": {"type": "string", "enum": [*(tool.name for tool in tools), ANSWER]},
        "arguments": {"type": "string"},
        "text": {"type": "string"},
    }
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _in_words(message: Message) -> Message:
    if message["role"] == "tool":
        return {"role": "user", "content": f"Tool result: {message['content']}"}
    if message["role"] == "user":
        return message
    functions = [call["function"] for call in message.get("tool_calls", ())]
    moves = [_Written(each["name"], each["arguments"]) for each in functions]
    written = moves or [_Written(ANSWER, text=message["content"])]
    return {"role": "assistant", "content": "\n".join(map(as_json, written))}


def _merged(messages: list[Message]) -> Iterator[Message]:
    """Many chat templates refuse two messages from the user in a row."""
    for role, run in groupby(messages, key=lambda message: message["role"]):
        if role == "user":
            yield {"role": role, "content": "\n\n".join(each["content"] for each in run)}
        else:
            yield from run
