"""The MCP tools' names and schemas: one tool for each capability, and the marketplace's own."""

from functools import partial
from typing import get_args

from piecework_adapters.gateways import extensions
from piecework_adapters.gateways.backend import Json, Offering, rewritten
from piecework_adapters.gateways.mcp.files import HOW_TO_SEND
from piecework_schemas.catalog import SearchSort
from piecework_schemas.files import FILE_FORMAT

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
_FILE_OUTPUT = "A file's id, which other tools take. The file comes with the result."
_TASK = _TASK_ID | {
    "step": _text("A step's name, to get only that step with its output."),
    "wait_seconds": {"type": "number", "description": "How long to wait: 50 at most."},
}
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
    "metadata": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "description": "Your own labels for the task, such as whom it is for.",
    },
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
#: By tool, the schema of each argument.
GENERAL_ARGUMENTS: dict[str, Json] = {
    SEARCH: _SEARCH,
    QUOTE: _ORDER,
    RUN: _RUN,
    TASK: _TASK,
    REPLY: _REPLY,
    CANCEL: _TASK_ID,
}
#: Clients warn of any other format, since their validators do not know it.
_STANDARD_FORMATS = frozenset(
    {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "regex"}
    | {"uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}
)


def _hints(*, reads: bool = False, destroys: bool = False, pays: bool = False) -> Json:
    """What spends money is never marked read-only, because clients may run such tools unasked."""
    return {
        "readOnlyHint": reads,
        "destructiveHint": destroys,
        "idempotentHint": not pays,
        "openWorldHint": pays,
    }


def general_tools() -> list[Json]:
    free, ordering = _hints(reads=True), _hints(destroys=True, pays=True)
    return [
        _general(SEARCH, "Finds capabilities, with their prices and fields. Free.", free),
        _general(QUOTE, "Says what a task would cost, and who would do it. Free.", free),
        _general(
            RUN,
            "Runs a task, which is paid for if its result is accepted. "
            f"If it has not finished when this returns, wait with {TASK}: do not run it again.",
            ordering,
        ),
        _general(TASK, "Waits for a task, and gives its status, output and receipt.", free),
        _general(REPLY, "Answers the question of a task that is input_required.", ordering),
        _general(
            CANCEL,
            "Cancels a task. A step under way costs what it has run up.",
            _hints(destroys=True),
        ),
    ]


def tool_of(offering: Offering, currency: str) -> Json:
    effects = offering.capability.effects
    return {
        "name": offering.id.replace(".", "_"),
        "title": f"{offering.title}: {offering.id}" if offering.title else offering.id,
        "description": f"{offering.description()}\n{offering.price_in_words(currency)}",
        "inputSchema": rewritten(offering.inputs.schema(), partial(_for_hosts, HOW_TO_SEND)),
        "outputSchema": rewritten(offering.outputs.schema(), partial(_for_hosts, _FILE_OUTPUT)),
        "annotations": _hints(destroys=bool(effects), pays=True),
        "_meta": {extensions.CAPABILITY: offering.id, extensions.EFFECTS: effects},
    }


def _for_hosts(about_files: str, schema: Json) -> Json:
    if not isinstance(format := schema.get("format"), str) or format in _STANDARD_FORMATS:
        return schema
    plain = {key: value for key, value in schema.items() if key != "format"}
    about = about_files if format == FILE_FORMAT else f"Its format is {format}."
    description = f"{schema.get('description', '')} {about}".strip()
    return plain | {extensions.FORMAT: format, "description": description}


def _general(name: str, description: str, hints: Json) -> Json:
    properties = GENERAL_ARGUMENTS[name]
    required = [key for key in _TASK_ID if key in properties]
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": hints,
        "_meta": {extensions.GENERAL: True},
    }
