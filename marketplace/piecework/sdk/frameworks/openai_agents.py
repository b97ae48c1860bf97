"""The binding for the OpenAI Agents SDK."""

from dataclasses import replace
from functools import wraps
from typing import Any

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    ModelSettings,
    RunConfig,
    RunHooks,
    Runner,
)
from agents.run import DEFAULT_MAX_TURNS, AgentRunner

from piecework.sdk.errors import AgentError
from piecework.sdk.frameworks.bindings import Binding, Call, needs_approval
from piecework.sdk.frameworks.runs import Run, current_run
from piecework_schemas.messages import INVALID_INPUT

#: The tools that the provider runs itself, and that no hook announces.
_HOSTED_CALLS = {
    f"{tool}_call"
    for tool in ("code_interpreter", "file_search", "image_generation", "mcp", "web_search")
}


class OpenAIAgent(Binding):
    kind = Agent

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.description = agent.handoff_description
        self.result = getattr(agent.output_type, "output_type", agent.output_type) or str
        self.can_stream = _shows_its_text(agent) and not agent.input_guardrails

    async def run(self, call: Call) -> Any:
        input = call.input
        if call.history:
            input = [*call.history, {"role": "user", "content": input}]
        hooks = _Hooks(call.run, call.options.get("hooks"))
        turns = DEFAULT_MAX_TURNS + call.run.context.max_tool_calls
        options = {"max_turns": turns, **call.options, "hooks": hooks}
        result = Runner.run_streamed(self.target, input, **options)
        try:
            await _follow(result, call, hooks)
        except InputGuardrailTripwireTriggered:
            raise AgentError(INVALID_INPUT, "The agent does not take this input.") from None
        finally:
            result.cancel()
        if result.interruptions:
            raise needs_approval()
        return result.final_output


def _shows_its_text(agent: Any) -> bool:
    return agent.output_type in (None, str) and not agent.output_guardrails


async def _follow(result: Any, call: Call, hooks: "_Hooks") -> None:
    agent, turn = result.current_agent, 0
    async for event in result.stream_events():
        if event.type == "agent_updated_stream_event":
            agent = event.new_agent
        elif event.type != "raw_response_event":
            continue
        elif (data := event.data).type == "response.created":
            turn += 1
        elif data.type == "response.output_item.added" and data.item.type.endswith("_call"):
            call.answer.note_tool_call()
        elif data.type.endswith(".delta"):
            call.run.receive(hooks, data.delta)
            if data.type == "response.output_text.delta" and _shows_its_text(agent):
                has_tools = bool(agent.tools or agent.handoffs or agent.mcp_servers)
                call.answer.add(turn, data.delta, may_call_tools=has_tools)


class _Hooks(RunHooks):
    """Reports one agent's loop to the run, and passes each event on to the seller's own hooks."""

    def __init__(self, run: Run, own: Any) -> None:
        self._run, self._own = run, own or RunHooks()
        self.on_agent_start = self._own.on_agent_start
        self.on_agent_end = self._own.on_agent_end
        self.on_tool_end = self._own.on_tool_end

    async def on_llm_start(self, context: Any, agent: Any, system: Any, items: Any) -> None:
        self._run.start_request(self, [system, items])
        await self._own.on_llm_start(context, agent, system, items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        usage, answer = response.usage, response.to_input_items()
        self._run.end_request(self, usage.input_tokens, usage.output_tokens, answer)
        hosted = sum(item.type in _HOSTED_CALLS for item in response.output)
        self._run.context.count_tool_call(hosted)
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self._run.start_tool(tool.name)
        await self._own.on_tool_start(context, agent, tool)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._run.context.progress(f"Handing over to {to_agent.name}")
        await self._own.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)


def _metered(start: Any, *, is_streamed: bool) -> Any:
    @wraps(start)
    def start_metered(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        if run := current_run.get():
            if not isinstance(options.get("hooks"), _Hooks):
                options["hooks"] = _Hooks(run, options.get("hooks"))
            if is_streamed and starting_agent.model_settings.include_usage is None:
                options["run_config"] = _with_usage(options.get("run_config") or {})
        return start(runner, starting_agent, input, **options)

    return start_metered


def _with_usage(config: Any) -> Any:
    """The SDK asks for a stream's usage only if the endpoint is OpenAI's own."""
    usage = ModelSettings(include_usage=True)
    if isinstance(config, RunConfig):
        return replace(config, model_settings=usage.resolve(config.model_settings))
    return config | {"model_settings": usage.resolve(config.get("model_settings"))}


# A run's hooks do not reach the agents that its tools and guardrails start.
AgentRunner.run = _metered(AgentRunner.run, is_streamed=False)
AgentRunner.run_streamed = _metered(AgentRunner.run_streamed, is_streamed=True)
BINDING = OpenAIAgent
