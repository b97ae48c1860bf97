"""A chat endpoint or, where no model is named, an endpoint that runs function calls."""

from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.field_schemas import require_schema
from piecework_schemas.names import CapabilityId, Label
from piecework_schemas.runtimes.foreign import ForeignRuntime
from piecework_schemas.runtimes.routes import require_each_routed

TOKENS = "tokens"
_Outputs = Annotated[dict[Label, dict[str, Any]], Meta(max_length=limits.FIELDS_PER_CAPABILITY)]


class ChatRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a model or a function is asked to do one capability."""

    instructions: Annotated[
        str,
        Meta(max_length=limits.INSTRUCTION_CHARS),
        Meta(description="The system message. A customer's input is never part of it."),
    ] = ""
    function: Annotated[
        Label | None, Meta(description="The function tool that this capability stands for.")
    ] = None
    outputs: Annotated[
        _Outputs,
        Meta(
            description="JSON Schemas by the agent's own names. With none, the answer is plain "
            "text."
        ),
    ] = {}
    optional_outputs: _Outputs = {}
    sends_fields: Annotated[
        bool,
        Meta(
            description="The model is another Piecework's capability, which takes its fields as "
            "`input`."
        ),
    ] = False
    max_answer_tokens: Annotated[int, Meta(ge=1, le=limits.METER_UNITS)] = 4_096
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None

    def __post_init__(self) -> None:
        for schema in (self.outputs | self.optional_outputs).values():
            require_schema(schema)


class OpenAiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openai"):
    """An endpoint that speaks OpenAI's chat completions."""

    model: Label | None = None
    routes: dict[CapabilityId, ChatRoute]

    def only_reads(self, capability_id: str) -> bool:
        """A model only writes an answer. A function, or another marketplace's agent, may act."""
        return self.model is not None and not self.routes[capability_id].sends_fields

    def require_routes(self, capability_ids: Collection[str]) -> None:
        require_each_routed(capability_ids, self.routes)
        for capability_id in capability_ids:
            if self.url and not (self.model or self.routes[capability_id].function):
                raise ValueError(f'"{capability_id}" needs runtime.model, or a function to call')
