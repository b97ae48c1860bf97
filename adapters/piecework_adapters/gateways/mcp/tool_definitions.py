"""The MCP tools' names and schemas: one tool for each capability, and the marketplace's own."""

from typing import get_args

from mcp.types import Tool, ToolAnnotations

from piecework_adapters.gateways import extensions
from piecework_adapters.gateways.backend import Json, Offering
from piecework_schemas.catalog import SearchSort

# No capability id has a capital letter, so no seller can take one of these names.
SEARCH = "Piecework_search"
QUOTE = "Piecework_quote"
RUN = "Piecework_run"
TASK = "Piecework_task"
REPLY = "Piecework_reply"
CANCEL = "Piecework_cancel"


def _text(description: str, **rules: object) -> Json:
    return {"type": "string", "description": description, **rules}


_INPUT = {"type": "object", "description": "Values by field name."}
_TASK_ID = {"task": _text("The task's id.")}
_TASK = _TASK_ID | {"step": _text("A step's name, to get only that step with its output.")}
_SEARCH = {
    "q": _text("What you need done, in a few words."),
    "input": _text("Only capabilities that take this field."),
    "output": _text("Only capabilities that give this field."),
    "max_price": _text('The highest base fee, like "0.05".'),
    "sort": _text("The best come first.", enum=list(get_args(SearchSort))),
    "cursor": _text("The `next` of the page before."),
}
_ORDER = {
    "capability": _text("A capability's id. Give this, or want, or goal."),
    "want": {
        "type": "array",
        "items": {"type": "string"},
        "description": "The fields that you need. The marketplace finds the steps to them.",
    },
    "goal": _text("What you need, in plain language. To run it, set max_price too."),
    "input": _INPUT,
    "max_price": _text('The most that the whole task may cost, like "0.50".'),
    "agent": _text("The listing to use, as ACCOUNT/NAME. By default the best is chosen."),
    "prefer": _text("What matters most.", enum=["balanced", "speed", "quality", "cost"]),
    "conversation": _text("Tasks that share this name reach the same agent and its memory."),
    "after": _text("The task that this replies to. It must be the conversation's last turn."),
}
_RUN = _ORDER | {
    "quote": _text("The id of a quote to accept. Give no other part of the task with it."),
    "idempotency_key": _text("With the same key, the same request is run and billed only once."),
}
_REPLY = _TASK_ID | {
    "message": _text("The answer in words."),
    "input": _INPUT,
    "question": _text("The id of the question, so that this cannot answer a later one."),
}


def general_tools() -> list[Tool]:
    return [
        _free(SEARCH, "Finds capabilities, with their prices and fields. Free.", _SEARCH),
        _free(QUOTE, "Says what a task would cost, and who would do it. Free.", _ORDER),
        _general(
            RUN,
            "Runs a task, which is paid for if its result is accepted. "
            f"If it has not finished when this returns, wait with {TASK}: do not run it again.",
            _RUN,
        ),
        _free(TASK, "Waits for a task, and gives its status, output and receipt.", _TASK),
        _general(REPLY, "Answers the question of a task that is input_required.", _REPLY),
        _general(CANCEL, "Cancels a task. A step under way costs what it has run up.", _TASK_ID),
    ]


def tool_of(offering: Offering, currency: str) -> Tool:
    fee = f"{offering.listing} asks a base fee of {offering.capability.price.base} {currency}"
    return Tool(
        name=offering.id.replace(".", "_"),
        title=f"{offering.title}: {offering.id}" if offering.title else offering.id,
        description=f"{offering.description()}\nPaid for each result: {fee}.",
        input_schema=offering.inputs.schema(),
        output_schema=offering.outputs.schema(),
        # Never marked read-only: it spends money, and clients may run read-only tools unasked.
        annotations=ToolAnnotations(destructive_hint=bool(offering.capability.effects)),
        _meta={
            extensions.CAPABILITY: offering.id,
            extensions.EFFECTS: list(offering.capability.effects),
        },
    )


def _free(name: str, description: str, properties: Json) -> Tool:
    tool = _general(name, description, properties)
    tool.annotations = ToolAnnotations(read_only_hint=True)
    return tool


def _general(name: str, description: str, properties: Json) -> Tool:
    required = [key for key in _TASK_ID if key in properties]
    return Tool(
        name=name,
        description=description,
        input_schema={"type": "object", "properties": properties, "required": required},
        _meta={extensions.GENERAL: True},
    )
