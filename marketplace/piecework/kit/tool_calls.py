"""Tool calling: which tools the model is shown, its next move, and the results that it reads.

A model that does not support tool calls is asked for structured output instead. With many skills,
the model is shown one group at a time.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from piecework.kit.figures import figures_of
from piecework.kit.models import ANSWER_TOKENS, Completion, Message, Model, complete, json_format
from piecework.kit.results import Result
from piecework.kit.schemas import Schema
from piecework.kit.skills import Skill
from piecework.kit.truncation import as_json, clipped, trimmed
from piecework.sdk.agent.context import Context
from piecework_adapters.llm.interfaces import BadAnswer
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidManifest, choose_one_of

_FRESH_FOR = timedelta(minutes=10)
_STALE = "This data is too old to quote figures from. Call again for fresh data."
_CALLS_PER_MOVE = 10
ANSWER = "answer"
_FORM = (
    'Reply with one JSON object. To use a tool, set "tool" to its name and "arguments" to the '
    f'text of a JSON object. To answer the customer, set "tool" to "{ANSWER}" and write "text". '
    "The tools:\n"
)
_FENCE = re.compile(r"\A```(?:json)?|```\Z")
_SKILLS_SHOWN = 20
ASK_CUSTOMER = "ask_customer"
OPEN_GROUP = "open_group"


class Call(Struct, frozen=True):
    tool: str
    #: None where the model wrote something other than a JSON object.
    arguments: dict[str, Any] | None


class Observation(Struct, frozen=True):
    """A call and its result."""

    call: Call
    result: Result

    def is_stale(self, now: datetime) -> bool:
        return self.result.as_of is not None and now - self.result.as_of > _FRESH_FOR

    def figures(self) -> Iterator[str]:
        """The numbers in a successful result.

        An error may echo what the model made up, so has none.
        """
        if self.result.ok:
            yield from figures_of(self.result.data)
            yield from figures_of(self.result.message)

    def envelope(self, now: datetime) -> str:
        result = self.result
        shown: dict[str, object] = {"status": result.status, "data": result.data}
        if not result.ok:
            shown |= {"code": result.code, "retryable": result.retryable}
        if result.message:
            shown["message"] = result.message
        if result.as_of:
            shown["as_of"] = result.as_of.replace(microsecond=0)
        return as_json(shown | {"stale": _STALE} if self.is_stale(now) else shown)


def observed(call: Call, result: Result, most_chars: int) -> Observation:
    message = clipped(result.message, limits.MESSAGE_CHARS)
    return Observation(
        call, replace(result, data=trimmed(result.data, most_chars), message=message)
    )


def as_messages(observations: Sequence[Observation], now: datetime, place: int) -> list[Message]:
    """One round of calls as chat messages.

    `place` is its index in the history, used to make ids.
    """
    # Mistral's endpoint takes only ids of nine letters and digits.
    numbered = {f"call{place + index:05}": each for index, each in enumerate(observations)}
    calls = [
        {"id": id, "type": "function", "function": _function(each.call)}
        for id, each in numbered.items()
    ]
    results = [
        {"role": "tool", "tool_call_id": id, "content": each.envelope(now)}
        for id, each in numbered.items()
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results] if calls else []


def _function(call: Call) -> dict[str, str]:
    return {"name": call.tool, "arguments": as_json(call.arguments or {})}


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Schema


class Move(Struct, frozen=True):
    """The model's reply: calls to make, an answer, or the reason why the reply is unusable."""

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
    wanted = [each.function for each in answer.said.tool_calls or ()][:_CALLS_PER_MOVE]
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
    """Joins consecutive user messages, which many chat templates refuse."""
    for role, run in groupby(messages, key=lambda message: message["role"]):
        if role == "user":
            yield {"role": role, "content": "\n\n".join(each["content"] for each in run)}
        else:
            yield from run


class Toolbox:
    """The skills and routes of a loop.

    It is immutable, so no task can affect what another may call.
    """

    def __init__(self, skills: Iterable[Skill], routes: Mapping[str, Skill | str]) -> None:
        listed = list(skills)
        _require_distinct(listed)
        self.skills = MappingProxyType({each.name: each for each in listed})
        self.groups = tuple(dict.fromkeys(each.group for each in listed if each.group))
        if len(listed) > _SKILLS_SHOWN:
            _require_grouped(listed)
        self._routes = [self._checked(pattern, target) for pattern, target in routes.items()]

    def route(self, message: str) -> tuple[str | None, Call | None]:
        """The group to open and the call to make, according to the first route that matches."""
        for pattern, target in self._routes:
            if found := pattern.search(message):
                if isinstance(target, str):
                    return target, None
                given = {name: text for name, text in found.groupdict().items() if text}
                return target.group if self._is_large else None, Call(target.name, given)
        return None, None

    def shown(self, group: str | None) -> list[Tool]:
        asking = Tool(
            ASK_CUSTOMER,
            "Asks the customer for something that you need and were not told.",
            _one_text("question", {}),
        )
        if group is None and not self._is_large:
            return [*map(_tool, self.skills.values()), asking]
        return [*map(_tool, self.members(group)), self._opening(), asking]

    def members(self, group: str | None) -> list[Skill]:
        return [each for each in self.skills.values() if each.group == group]

    @property
    def _is_large(self) -> bool:
        return len(self.skills) > _SKILLS_SHOWN

    def _opening(self) -> Tool:
        lines = (
            f"{group}: {', '.join(each.name for each in self.members(group))}"
            for group in self.groups
        )
        description = "Gives you the tools of one group. The groups:\n" + "\n".join(lines)
        return Tool(OPEN_GROUP, description, _one_text("group", {"enum": list(self.groups)}))

    def _checked(self, pattern: str, target: Skill | str) -> tuple[re.Pattern[str], Skill | str]:
        if isinstance(target, str):
            _require_grouped(list(self.skills.values()))
            if target not in self.groups:
                raise InvalidManifest(f'There is no group "{target}".{choose_one_of(self.groups)}')
        elif target not in self.skills.values():
            raise InvalidManifest(f"A route leads to {target.name}. Add that to the skills.")
        try:
            return re.compile(pattern, re.IGNORECASE), target
        except re.error as fault:
            raise InvalidManifest(f"The route {pattern!r} is no pattern: {fault}.") from None


def _tool(skill: Skill) -> Tool:
    advice = {"Use when: ": skill.use_when, "Not for: ": skill.not_for}
    lines = [skill.description, *(label + text for label, text in advice.items() if text)]
    return Tool(skill.name, "\n".join(lines), skill.schema)


def _one_text(name: str, more: Schema) -> Schema:
    return {"type": "object", "properties": {name: {"type": "string", **more}}, "required": [name]}


def _require_distinct(skills: list[Skill]) -> None:
    for each in skills:
        if not isinstance(each, Skill):
            raise InvalidManifest(f"{each!r} is not a skill. Put @skill on it.")
    names = Counter([ANSWER, ASK_CUSTOMER, OPEN_GROUP, *(each.name for each in skills)])
    for name, count in names.items():
        if count > 1:
            raise InvalidManifest(f'The name "{name}" is taken. Give the skill another name=.')


def _require_grouped(skills: list[Skill]) -> None:
    if loose := [each.name for each in skills if not each.group]:
        raise InvalidManifest(
            f"Give {loose[0]} a group=. Every skill needs one where there are more than "
            f"{_SKILLS_SHOWN}, or where a route leads to a group."
        )
    for group, count in Counter(each.group for each in skills).items():
        if count > _SKILLS_SHOWN:
            raise InvalidManifest(
                f'"{group}" has {count} skills. A group may have {_SKILLS_SHOWN}.'
            )
