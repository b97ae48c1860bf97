"""Reads function tools, a saved chat request or an endpoint's list of models as an agent."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignAgent, ForeignField, Operation, Source
from piecework_adapters.connectors.documents import as_dict, as_list, as_str
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_adapters.connectors.json_schema.references import ReferenceBomb
from piecework_adapters.connectors.tool_lists import Signatures, require_no_files
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, choose_one_of, did_you_mean, quoted
from piecework_schemas.imports import Skipped
from piecework_schemas.runtimes import TOKENS, ChatRoute, OpenAiRuntime

_ROUTE = re.compile(r"(?:/chat/completions|/models)?/*(?=\?|$)")
_LISTS = ("tools", "functions", "function_declarations", "functionDeclarations")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_TOKEN_CAP = 32_000
_CHAT_SECONDS = 120
_FUNCTION_SECONDS = 30
_MODELS_SHOWN = 20
_UNBOUND_TOOLS = (
    "Function tools name no endpoint. Set runtime.url to one that runs their calls, "
    "or runtime.url and runtime.model to have a chat model answer in their place."
)
_UNBOUND_CHAT = "A saved request names no endpoint. Give one with --url."
_TEXT = {"type": "string"}
_MESSAGE = ForeignField(
    name="message", path="message", description="What to ask.", schema=_TEXT, required=True
)
_REPLY = ForeignField(
    name="reply", path="reply", description="The answer.", schema=_TEXT, required=True
)
_RESULT = ForeignField(
    name="function_result",
    path="result",
    description="What the function returned.",
    schema={"minItems": 0, "minProperties": 0},
    required=True,
)


def read(document: Any, source: Source) -> ForeignAgent:
    if source.target and not (source.target.isprintable() and source.target.strip()):
        raise InvalidRequest(f"{quoted(source.target)} is not the name of a model.")
    if tools := _tools_in(document):
        return _functions(as_dict(document), tools, source)
    if as_dict(document).keys() & {"data", "model", "messages"}:
        return _chat(document, source)
    raise InvalidRequest(
        "This holds no function tools, and is neither a chat request nor a list of models. "
        "Give one of those, or the address of a chat endpoint."
    )


def api_of(address: str) -> str:
    """The API's root URL. People may give either that or the URL of one of its routes."""
    return _ROUTE.sub("", address, count=1)


class _Tool(NamedTuple):
    name: str
    description: str
    parameters: Any


def _tools_in(document: Any) -> list[_Tool | Skipped]:
    """Finds function tools, in any of the forms in which people save them."""
    entries = [inner for entry in _entries(document) for inner in _entries(entry) or [entry]]
    if not entries and as_dict(document).keys() & {"function", *_SCHEMAS}:
        entries = [document]
    if len(entries) > limits.TOOLS_PER_DOCUMENT:
        raise InvalidRequest(
            f"A list may have {limits.TOOLS_PER_DOCUMENT:,} tools. Import a part of it."
        )
    tools = [_tool(number, as_dict(entry)) for number, entry in enumerate(entries, start=1)]
    uses = Counter(tool.name for tool in tools)
    return [_unless_repeated(tool, uses[tool.name]) for tool in tools]


def _entries(holder: Any) -> list[Any]:
    """A request's `tools` supersede its older `functions`."""
    lists = (holder, *(as_dict(holder).get(key) for key in _LISTS))
    return next(filter(None, map(as_list, lists)), [])


def _tool(number: int, entry: dict[str, Any]) -> _Tool | Skipped:
    function = as_dict(entry.get("function")) or entry
    kind = as_str(entry.get("type")) or "function"
    name = as_str(function.get("name"))
    parameters: Any = next((function[key] for key in _SCHEMAS if function.get(key)), {})
    if kind != "function" and not parameters:
        return Skipped(name or kind, f"It is a tool of the type {quoted(kind)}, not a function.")
    if not (name.isprintable() and 0 < len(name) <= limits.MESSAGE_CHARS):
        return Skipped(f"tool {number}", 'It needs a "name" of one line.')
    if not isinstance(parameters, dict):
        return Skipped(name, "Its parameters are not a JSON Schema.")
    return _Tool(name, as_str(function.get("description")), parameters)


def _unless_repeated(tool: _Tool | Skipped, uses: int) -> _Tool | Skipped:
    if uses == 1 or isinstance(tool, Skipped):
        return tool
    return Skipped(tool.name, f"{uses} tools have this name, so a call could mean any of them.")


def _functions(about: dict[str, Any], tools: list[_Tool | Skipped], source: Source) -> ForeignAgent:
    model = source.target
    url = api_of(source.url) if source.url and model else source.url
    unresolved: set[str] = set()
    read = [
        _function(tool, model, unresolved) if isinstance(tool, _Tool) else tool for tool in tools
    ]
    return ForeignAgent(
        name=as_str(about.get("name")) if "parameters" not in about else "",
        description=as_str(about.get("description")),
        operations=[each for each in read if isinstance(each, Operation)],
        skipped=[each for each in read if isinstance(each, Skipped)],
        warnings=[*([] if url else [_UNBOUND_TOOLS]), *_loosened(unresolved)],
        runtime=lambda routes: OpenAiRuntime(url=url, model=model, routes=dict(routes)),
    )


def _function(tool: _Tool, model: str | None, unresolved: set[str]) -> Operation | Skipped:
    schemas = Schemas(tool.parameters)
    try:
        inputs = schemas.fields(tool.parameters)
    except ReferenceBomb:
        raise
    except InvalidRequest as fault:
        return Skipped(tool.name, fault.detail)
    unresolved |= schemas.unresolved
    instructions = tool.description[: limits.DESCRIPTION_CHARS]
    return Operation(
        name=tool.name,
        description=tool.description,
        inputs=inputs,
        outputs=(_RESULT,),
        route=ChatRoute(function=tool.name, instructions=instructions),
        effects="none" if model else "unknown",
        timeout_seconds=_CHAT_SECONDS if model else _FUNCTION_SECONDS,
        meters={TOKENS: _TOKEN_CAP} if model else {},
    )


def _loosened(unresolved: set[str]) -> Iterator[str]:
    if unresolved:
        yield f"Any value fits where a $ref leads nowhere, as {quoted(min(unresolved))} does."


def _chat(document: dict[str, Any], source: Source) -> ForeignAgent:
    model = _model(document, source.target)
    address = source.url or (source.source_url if "data" in document else None)
    url = api_of(address) if address else None
    models = map(as_dict, as_list(document.get("data")))
    entry = as_dict(next((each for each in models if each.get("id") == model), None))
    operation = _capability(entry) if "input_schema" in entry else _conversation(document, model)
    return ForeignAgent(
        name=model,
        description=operation.description,
        operations=[operation],
        warnings=[] if url else [_UNBOUND_CHAT],
        runtime=lambda routes: OpenAiRuntime(url=url, model=model, routes=dict(routes)),
    )


def _model(document: dict[str, Any], target: str | None) -> str:
    offered = [
        name for each in as_list(document.get("data")) if (name := as_str(as_dict(each).get("id")))
    ]
    if target and offered and target not in offered:
        raise InvalidRequest(
            f"The endpoint has no model {quoted(target)}.{did_you_mean(target, offered)}"
        )
    model = target or as_str(document.get("model")) or (offered[0] if len(offered) == 1 else "")
    if not (model.isprintable() and 0 < len(model) <= limits.MESSAGE_CHARS):
        shown = map(quoted, offered[:_MODELS_SHOWN])
        raise InvalidRequest(f"Name the model with --model.{choose_one_of(shown)}")
    return model


def _conversation(request: dict[str, Any], model: str) -> Operation:
    """A saved request gives its system message and the schema of its answer."""
    answer = as_dict(as_dict(request.get("response_format")).get("json_schema"))
    outputs = Schemas(answer.get("schema")).fields(answer.get("schema"))
    route = replace(_route(outputs), instructions=_instructions(as_list(request.get("messages"))))
    return Operation(
        name=as_str(answer.get("name")) or "chat",
        description=as_str(answer.get("description")) or f"Answers a message with {model}.",
        inputs=(_MESSAGE,),
        outputs=_with_one_required(outputs) or (_REPLY,),
        route=route,
        effects="none",
        timeout_seconds=_CHAT_SECONDS,
        meters={TOKENS: _TOKEN_CAP},
        streams=None if outputs else _REPLY.path,
    )


def _capability(model: dict[str, Any]) -> Operation:
    """Another Piecework lists each model with the schemas of its fields."""
    signatures = Signatures(model)
    inputs, outputs = signatures.inputs(model), signatures.outputs(model)
    require_no_files(inputs, model.get("input_schema"))
    require_no_files(outputs, model.get("output_schema"))
    return Operation(
        name=model["id"],
        description=as_str(model.get("description")),
        inputs=inputs,
        outputs=_with_one_required(outputs) or (_REPLY,),
        route=replace(_route(outputs), sends_fields=True),
        effects="none" if model.get("effects") == [] else "unknown",
        timeout_seconds=_CHAT_SECONDS,
    )


def _route(outputs: tuple[ForeignField, ...]) -> ChatRoute:
    described = {each.name: each.schema | _description(each) for each in outputs}
    return ChatRoute(
        outputs={each.name: described[each.name] for each in outputs if each.required},
        optional_outputs={each.name: described[each.name] for each in outputs if not each.required},
    )


def _description(field: ForeignField) -> dict[str, str]:
    return {"description": field.description} if field.description else {}


def _with_one_required(outputs: tuple[ForeignField, ...]) -> tuple[ForeignField, ...]:
    """Makes nullable outputs optional, but keeps at least one required.

    Strict schemas require everything and use null for "optional", and verification treats null as
    absent.
    """
    settled = tuple(
        replace(each, required=each.required and "null" not in each.schema.get("type", ""))
        for each in outputs
    )
    if not settled or any(each.required for each in settled):
        return settled
    return (replace(settled[0], required=True), *settled[1:])


def _instructions(messages: list[Any]) -> str:
    own = [
        as_dict(each) for each in messages if as_dict(each).get("role") in ("system", "developer")
    ]
    parts = [part for each in own for part in as_list(each.get("content")) or [each.get("content")]]
    texts = (as_str(as_dict(part).get("text", part)) for part in parts)
    if len(instructions := "\n\n".join(filter(None, texts))) > limits.INSTRUCTION_CHARS:
        raise InvalidRequest(
            f"A system message may have {limits.INSTRUCTION_CHARS:,} characters at most."
        )
    return instructions
