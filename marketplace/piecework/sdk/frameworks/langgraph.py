"""The binding for LangGraph, and so for the agents that LangChain's `create_agent` makes."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import aclosing
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Annotated, Any, get_type_hints
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.tracers.context import register_configure_hook
from langgraph.graph import END
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from piecework.sdk.agent.type_hints import TypedValue, schema_of
from piecework.sdk.frameworks.bindings import REPLY, Binding, Call, Input, needs_approval, record
from piecework.sdk.frameworks.runs import current_run
from piecework_schemas.errors import InvalidManifest

_MESSAGES, _STRUCTURED = "messages", "structured_response"


class Graph(Binding):
    kind = CompiledStateGraph

    def __init__(self, graph: Any) -> None:
        # The marketplace keeps each conversation. A checkpointer would be shared by customers.
        super().__init__(graph.copy({"checkpointer": None}) if graph.checkpointer else graph)
        builder = graph.builder
        self.is_chat = _MESSAGES in builder.schemas[builder.input_schema]
        self._replies = _MESSAGES in builder.schemas[builder.output_schema]
        #: The keys of the state that are outputs.
        self._keys = [] if self._replies else list(builder.schemas[builder.output_schema])

    def fit_to(self, terms: Mapping[str, Any]) -> None:
        builder = self.target.builder
        inputs = self._chosen(builder.input_schema, terms, "inputs")
        outputs = self._chosen(builder.output_schema, terms, "outputs")
        if not ((inputs or self.is_chat) and (outputs or self._replies)):
            raise InvalidManifest(
                "say which keys of the graph's state customers give and get: give StateGraph an "
                "input_schema and an output_schema, or name them with inputs= and outputs=."
            )
        self.inputs, self._keys = inputs, list(outputs)
        if outputs:
            reply = {REPLY: Input(str)} if self._replies else {}
            self.result = record({name: _output(each) for name, each in (reply | outputs).items()})

    def _chosen(self, schema: Any, terms: Mapping[str, Any], side: str) -> dict[str, Input]:
        """Customers may not set or read a key of the state unless the seller has chosen it."""
        keys = _keys_of(schema)
        if side not in terms:
            return {} if schema is self.target.builder.state_schema else keys
        named = (*terms[side], *terms.get(f"optional_{side}", ()))
        return {name: Input(keys[name].hint, name in terms[side]) for name in named if name in keys}

    async def run(self, call: Call) -> Any:
        state, modes = {}, ["messages", "values"]
        options = {"stream_mode": modes, "output_keys": self.target.output_channels}
        async with aclosing(self.target.astream(_state(call), **options, **call.options)) as events:
            async for mode, event in events:
                if mode == "values":
                    state = event
                elif call.answer.is_on:
                    self._show(call, *event)
        if "__interrupt__" in state:
            raise needs_approval()
        if not self._keys:
            return _reply(state)
        reply = {REPLY: _reply(state)} if self._replies else {}
        return reply | {name: state[name] for name in self._keys if name in state}

    def _show(self, call: Call, message: Any, metadata: Mapping[str, Any]) -> None:
        if isinstance(message, AIMessageChunk) and metadata["langgraph_node"] in self._last_nodes:
            is_alone = len(self.target.builder.nodes) == 1
            call.answer.add(message.id, message.text, may_call_tools=not is_alone)
            if message.tool_call_chunks:
                call.answer.note_tool_call()

    @cached_property
    def _last_nodes(self) -> set[str]:
        """The nodes that only tools can follow. Any other node's text is a draft or a decision."""
        nodes, following = self.target.builder.nodes, defaultdict(set)
        for edge in self.target.get_graph().edges:
            following[edge.source].add(edge.target)
        tools = {name for name, node in nodes.items() if isinstance(node.runnable, ToolNode)}
        return {
            name
            for name in nodes.keys() - tools
            if END in following[name] and following[name] <= {END, name, *tools}
        }


def _keys_of(schema: Any) -> dict[str, Input]:
    if fields := getattr(schema, "model_fields", None):
        keys = {
            name: Input(Annotated[each.annotation, each], each.is_required())
            for name, each in fields.items()
        }
    else:
        # A dataclass has its defaults as attributes.
        optional = getattr(schema, "__optional_keys__", None) or vars(schema)
        hints = get_type_hints(schema)
        keys = {name: Input(hint, name not in optional) for name, hint in hints.items()}
    return {name: each for name, each in keys.items() if name not in (_MESSAGES, _STRUCTURED)}


def _output(key: Input) -> TypedValue:
    return TypedValue(key.is_required, schema_of(key.hint, is_result=True))


def _state(call: Call) -> Any:
    state = {_MESSAGES: call.input} if isinstance(call.input, str) else call.input
    if isinstance(state, dict) and isinstance(message := state.get(_MESSAGES), str):
        return state | {_MESSAGES: [*call.history, {"role": "user", "content": message}]}
    return state


def _reply(state: Mapping[str, Any]) -> Any:
    if (structured := state.get(_STRUCTURED)) is not None:
        return structured
    last = state[_MESSAGES][-1]
    if getattr(last, "type", None) == "human":
        raise RuntimeError("the graph ended without adding a message")
    return last["content"] if isinstance(last, dict) else str(last.text)


class _Metering(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def on_chat_model_start(self, _: Any, messages: Any, *, run_id: UUID, **__: Any) -> None:
        if run := current_run.get():
            if "langchain_openai" in sys.modules:
                _ask_for_usage()
            run.start_request(run_id, [each.content for batch in messages for each in batch])

    def on_llm_start(self, _: Any, prompts: Any, *, run_id: UUID, **__: Any) -> None:
        if run := current_run.get():
            run.start_request(run_id, prompts)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if run := current_run.get():
            calls = getattr(getattr(chunk, "message", None), "tool_call_chunks", ())
            arguments = "".join(each["args"] or "" for each in calls)
            run.receive(run_id, (chunk.text if chunk else str(token)) + arguments)

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if run := current_run.get():
            answer = response.generations[0][0]
            message = getattr(answer, "message", None)
            usage = (isinstance(message, AIMessage) and message.usage_metadata) or {}
            used = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
            run.end_request(run_id, *used, answer.text)

    def on_llm_error(self, _: BaseException, *, run_id: UUID, **__: Any) -> None:
        if run := current_run.get():
            run.drop_request(run_id)

    def on_tool_start(self, tool: Any, *_: Any, **__: Any) -> None:
        if run := current_run.get():
            run.start_tool(tool["name"])


@cache
def _ask_for_usage() -> None:
    """ChatOpenAI asks for a stream's usage only if the endpoint is OpenAI's own."""
    model = sys.modules["langchain_openai.chat_models.base"].BaseChatOpenAI
    asks = model._should_stream_usage

    def asks_in_a_run(self: Any, *arguments: Any, **options: Any) -> bool:
        is_ours = self.stream_usage is None and current_run.get() is not None
        return is_ours or asks(self, *arguments, **options)

    model._should_stream_usage = asks_in_a_run


register_configure_hook(ContextVar("piecework", default=_Metering()), inheritable=True)  # noqa: B039
BINDING = Graph
