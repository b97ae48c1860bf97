"""Finds function tools in the many shapes in which people save them."""

from collections import Counter
from typing import Any, NamedTuple

from piecework_adapters.foreign.loose import listed, table, text
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.imports import Skipped

_LISTS = ("tools", "functions", "function_declarations", "functionDeclarations")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Any


def tools_in(document: Any) -> list[Tool | Skipped]:
    entries = [inner for entry in _entries(document) for inner in _entries(entry) or [entry]]
    if not entries and table(document).keys() & {"function", *_SCHEMAS}:
        entries = [document]
    if len(entries) > limits.TOOLS_PER_DOCUMENT:
        raise InvalidRequest(
            f"A list may have {limits.TOOLS_PER_DOCUMENT:,} tools. Import a part of it."
        )
    tools = [_tool(number, table(entry)) for number, entry in enumerate(entries, start=1)]
    uses = Counter(tool.name for tool in tools)
    return [_unless_repeated(tool, uses[tool.name]) for tool in tools]


def _entries(holder: Any) -> list[Any]:
    """A request's `tools` supersede its older `functions`."""
    lists = (holder, *(table(holder).get(key) for key in _LISTS))
    return next(filter(None, map(listed, lists)), [])


def _tool(number: int, entry: dict[str, Any]) -> Tool | Skipped:
    function, kind = table(entry.get("function")) or entry, text(entry.get("type")) or "function"
    name = text(function.get("name"))
    parameters: Any = next((function[key] for key in _SCHEMAS if function.get(key)), {})
    if kind != "function" and not parameters:
        return Skipped(name or kind, f"It is a tool of the type {quoted(kind)}, not a function.")
    if not (name.isprintable() and 0 < len(name) <= limits.MESSAGE_CHARS):
        return Skipped(f"tool {number}", 'It needs a "name" of one line.')
    if not isinstance(parameters, dict):
        return Skipped(name, "Its parameters are not a JSON Schema.")
    return Tool(name, text(function.get("description")), parameters)


def _unless_repeated(tool: Tool | Skipped, uses: int) -> Tool | Skipped:
    if uses == 1 or isinstance(tool, Skipped):
        return tool
    return Skipped(tool.name, f"{uses} tools have this name, so a call could mean any of them.")
