"""The binding for CrewAI."""

import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from traceback import walk_stack
from typing import Any

from crewai import Crew, Process
from crewai.events import crewai_event_bus
from crewai.hooks import register_before_tool_call_hook
from crewai.hooks.dispatch import HookAborted
from crewai.types.usage_metrics import UsageMetrics

from piecework.sdk.agent.concurrency import call_sync_or_async
from piecework.sdk.errors import AgentError
from piecework.sdk.frameworks.bindings import Binding, Call, Input
from piecework.sdk.frameworks.runs import Run, current_run
from piecework_schemas.errors import InvalidManifest

#: The blocking streams of the providers' own clients.
_STREAMS = ("Stream", "ChatCompletionStream", "MessageStream", "EventStream")
_on_chunk: ContextVar[Callable[[Any], None] | None] = ContextVar("on_chunk", default=None)


class CrewOfAgents(Binding):
    kind = Crew
    is_chat = False

    def __init__(self, crew: Any) -> None:
        super().__init__(crew)
        last = crew.tasks[-1]
        self.inputs = dict.fromkeys(sorted(crew.fetch_inputs()), Input(str))
        self.result = last.output_pydantic or last.output_json or str
        # Without native tool calls, a model writes its thoughts and its calls as text.
        self.can_stream = (
            self.result is str
            and crew.process == Process.sequential
            and not (last.guardrail or last.guardrails or crew.after_kickoff_callbacks)
            and last.agent.llm.supports_function_calling()
        )

    def fit_to(self, terms: Mapping[str, Any]) -> None:
        crew = self.target
        if crew.memory or any(agent.memory for agent in crew.agents):
            raise InvalidManifest(
                "a crew's memory would pass one customer's data to the next. Turn it off."
            )
        if any(task.human_input for task in crew.tasks):
            raise InvalidManifest("a task with human_input would wait at your terminal.")

    async def run(self, call: Call) -> Any:
        output: Any = await call_sync_or_async(self._kick_off, call)
        return output.pydantic or output.json_dict or output.raw

    def _kick_off(self, call: Call) -> Any:
        crew = self.target.copy()  # A crew keeps its inputs and its outputs in itself.
        crew.stream = False
        if call.answer.is_on:
            last = crew.tasks[-1]
            last.agent.llm.stream = True
            _on_chunk.set(partial(_show, call, last))
        return crew.kickoff(inputs=call.input, **call.options)


def _show(call: Call, task: Any, chunk: Any) -> None:
    if (chunk.task_id, chunk.agent_id) != (str(task.id), str(task.agent.id)):
        return
    if chunk.tool_call:
        call.answer.note_tool_call()
    else:
        has_tools = bool(task.tools or task.agent.tools or task.agent.allow_delegation)
        call.answer.add(chunk.call_id, chunk.chunk, may_call_tools=has_tools)


def _report(run: Run, event: Any) -> None:
    if event.type == "llm_call_started":
        run.start_request(event.call_id, event.messages)
    elif event.type == "llm_stream_chunk":
        run.receive(event.call_id, event.chunk)
        if show := _on_chunk.get():
            show(event)
    elif event.type == "llm_call_completed":
        usage = UsageMetrics.from_provider_dict(event.usage) or UsageMetrics()
        run.end_request(event.call_id, usage.prompt_tokens, usage.completion_tokens, event.response)
    elif event.type == "llm_call_failed":
        run.drop_request(event.call_id)


def _metered(emit: Any) -> Any:
    @wraps(emit)
    def emit_metered(source: Any, event: Any) -> Any:
        emitted = emit(source, event)
        if run := current_run.get():
            try:
                _report(run, event)
            except AgentError as stop:
                run.stop(stop)
                _close_stream(source)
                raise HookAborted(stop.message) from None
        return emitted

    return emit_metered


def _close_stream(model: Any) -> None:
    """CrewAI leaves a stream open when an exception ends it, so the provider would write on.

    The only reference to it is a variable of the model's method that is reading it.
    """
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_locals.get("self") is model:
            for value in frame.f_locals.values():
                if type(value).__name__ in _STREAMS:
                    value.close()


def _allow_tool(context: Any) -> bool | None:
    try:
        if run := current_run.get():
            run.start_tool(context.tool_name)
    except AgentError:
        return False
    return None


# The bus calls its listeners later and in other threads, from where they could stop nothing.
crewai_event_bus.emit = _metered(crewai_event_bus.emit)
register_before_tool_call_hook(_allow_tool)
BINDING = CrewOfAgents
