"""What a framework's binding provides, and finding the binding for an object."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Annotated, Any, ClassVar, NamedTuple, NotRequired, TypedDict

from msgspec import Meta

from piecework.sdk.agent.context import Context
from piecework.sdk.agent.type_hints import Schema, TypedValue
from piecework.sdk.errors import AgentError
from piecework.sdk.frameworks.answers import AnswerStream
from piecework.sdk.frameworks.runs import Run
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.messages import NEEDS_HUMAN

#: For each binding, a module that is loaded once the seller's code uses its framework.
_FRAMEWORKS = {
    "openai_agents": "agents.run_config",
    "pydantic_ai": "pydantic_ai.agent",
    "langgraph": "langgraph.pregel",
    "crewai": "crewai.crew",
    "fastmcp": "fastmcp.server.server",
}


#: The dictionary's fields for a chat, which the gateways and the playground know.
MESSAGE, REPLY = "message", "reply"


class Input(NamedTuple):
    hint: Any
    is_required: bool = True


def hint_for(schema: Schema) -> Any:
    """A type hint with this JSON Schema, whose values are not converted."""
    return Annotated[Any, Meta(extra_json_schema=schema)]


def record(parts: Mapping[str, TypedValue]) -> Any:
    """A result's type with these outputs."""
    hints = {
        name: hint_for(part.schema) if part.is_required else NotRequired[hint_for(part.schema)]
        for name, part in parts.items()
    }
    return TypedDict("Outputs", hints)  # type: ignore[operator]


@dataclass(slots=True)
class Call:
    """What a binding is given for one run."""

    #: A message, or a dict for an agent that has inputs of its own.
    input: Any
    run: Run
    answer: AnswerStream
    #: The keyword arguments for the framework's own call.
    options: Mapping[str, Any]
    #: The conversation so far, as messages with a `role` and a `content`.
    history: Sequence[dict[str, str]] = field(default_factory=list)


class Binding(ABC):
    """One framework's object. Importing the subclass's module installs the framework's hooks."""

    kind: ClassVar[type]
    description: str | None = None
    #: Whether it takes a message, and with it a conversation's history.
    is_chat = True
    #: Its inputs besides the message.
    inputs: Mapping[str, Input] = {}
    #: The type of its result.
    result: Any = str
    #: Whether the text that its model writes can be shown before the run has ended.
    can_stream = True
    #: Whether its framework says that it may change something.
    has_effects = False

    def __init__(self, target: Any) -> None:
        self.target = target

    def offered(self, id: str, tools: Sequence[str] | None) -> dict[str, "Binding"]:
        """Its capabilities, by their ids."""
        if tools is not None:
            raise InvalidManifest("tools is only for a FastMCP server.")
        return {id: self}

    def fit_to(self, terms: Mapping[str, Any]) -> None:  # noqa: B027
        """Take up the seller's terms. Raises `InvalidManifest` if it is not safe to sell so."""

    @abstractmethod
    async def run(self, call: Call) -> Any:
        """The agent's final output."""


def binding_of(target: object) -> Binding:
    """This loads the hooks of every framework in use, because a tool may call another's agent."""
    loaded = [name for name, module in _FRAMEWORKS.items() if module in sys.modules]
    bindings: list[type[Binding]] = [
        import_module(f"{__package__}.{name}").BINDING for name in loaded
    ]
    for binding in bindings:
        if isinstance(target, binding.kind):
            return binding(target)
    raise InvalidManifest(
        "expected an OpenAI Agents or PydanticAI agent, a compiled LangGraph graph, a CrewAI crew "
        f"or a FastMCP server, not {type(target).__name__}."
    )


async def invoke(
    context: Context, target: object, input: Any, options: Mapping[str, Any], *, stream: bool
) -> Any:
    binding = binding_of(target)
    answer = AnswerStream(context, is_on=stream and binding.can_stream)
    output = await (run := Run(context)).complete(binding.run(Call(input, run, answer, options)))
    return answer.whole(output) if isinstance(output, str) else output


def needs_approval() -> AgentError:
    return AgentError(NEEDS_HUMAN, "The agent paused for a person's approval.")
