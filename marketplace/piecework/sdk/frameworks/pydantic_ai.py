"""The binding for PydanticAI."""

from collections.abc import AsyncIterable, Sequence
from functools import partial, reduce, wraps
from inspect import isroutine
from operator import or_
from typing import Any, get_type_hints

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from piecework.sdk.frameworks.bindings import Binding, Call, needs_approval
from piecework.sdk.frameworks.runs import Run, current_run


class PydanticAgent(Binding):
    kind = Agent

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.description = agent.description
        self.result = _result_type(agent.output_type)
        # A validator may refuse or rewrite the text.
        self.can_stream = agent.output_type is str and not agent._output_validators

    async def run(self, call: Call) -> Any:
        options = {"event_stream_handler": partial(_follow, call), **call.options}
        if call.history:
            options["message_history"] = [_message(**each) for each in call.history]
            options["capabilities"] = [*options.get("capabilities", ()), ReinjectSystemPrompt()]
        output = (await self.target.run(call.input, **options)).output
        if isinstance(output, DeferredToolRequests):
            raise needs_approval()
        return output


def _result_type(spec: Any) -> Any:
    """The type behind an `output_type`, which may be a list, a marker or a function."""
    if isinstance(spec, Sequence):
        return reduce(or_, (_result_type(one) for one in spec if one is not DeferredToolRequests))
    if isroutine(spec):
        return get_type_hints(spec).get("return", Any)
    for name in () if isinstance(spec, type) else ("output", "outputs", "output_function"):
        if hasattr(spec, name):
            return _result_type(getattr(spec, name))
    return spec


def _message(role: str, content: str) -> Any:
    if role == "user":
        return ModelRequest([UserPromptPart(content)])
    return ModelResponse([TextPart(content)])


async def _follow(call: Call, context: Any, events: AsyncIterable[Any]) -> None:
    has_tools = bool(context.tools)
    async for event in events:
        if event.event_kind == "part_start":
            kind, text = event.part.part_kind, _content(event.part)
        elif event.event_kind == "part_delta":
            kind = event.delta.part_delta_kind
            text = getattr(event.delta, "content_delta", getattr(event.delta, "args_delta", ""))
        else:
            continue
        call.run.receive(context.run_id, text if isinstance(text, str) else "")
        if kind == "text":
            call.answer.add(context.run_step, text, may_call_tools=has_tools)
        elif kind.endswith("tool-call"):
            call.answer.note_tool_call()


def _content(part: Any) -> Any:
    return getattr(part, "content", None) or getattr(part, "args", "")


class _Metering(AbstractCapability):
    def __init__(self, run: Run) -> None:
        self._run = run

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        messages = request_context.messages
        prompt = [_content(part) for message in messages for part in message.parts]
        self._run.start_request(ctx.run_id, [prompt, getattr(messages[-1], "instructions", "")])
        try:
            return await handler(request_context)
        finally:
            self._run.drop_request(ctx.run_id)

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        usage, answer = response.usage, [_content(part) for part in response.parts]
        self._run.end_request(ctx.run_id, usage.input_tokens, usage.output_tokens, answer)
        hosted = sum(part.part_kind == "builtin-tool-call" for part in response.parts)
        self._run.context.count_tool_call(hosted)
        return response

    async def before_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
        self._run.start_tool(call.tool_name)
        return args


def _metered(start: Any) -> Any:
    @wraps(start)
    def start_metered(agent: Any, *arguments: Any, **options: Any) -> Any:
        if run := current_run.get():
            options["capabilities"] = [*(options.get("capabilities") or ()), _Metering(run)]
        return start(agent, *arguments, **options)

    return start_metered


# Every run goes through `iter`, also that of an agent to which a tool delegates.
Agent.iter = _metered(Agent.iter)
BINDING = PydanticAgent
