"""A capability's tool in the form that each framework takes. Each imports only its framework."""

from typing import TYPE_CHECKING, Any

import msgspec

from piecework.sdk.client.tools import Tool, error_text

if TYPE_CHECKING:
    import agents
    import langchain_core.tools
    import pydantic_ai


def openai_agents_tool(tool: Tool) -> "agents.FunctionTool":
    from agents import FunctionTool

    async def invoke(_context: object, written: str) -> str:
        try:
            arguments = msgspec.json.decode(written or "{}", type=dict[str, Any])
        except msgspec.DecodeError as fault:
            return error_text("invalid_request", f"The arguments are no JSON object: {fault}.")
        return await tool.acall(arguments)

    # OpenAI's strict mode allows no optional field, and only a part of JSON Schema.
    return FunctionTool(
        tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False
    )


def pydantic_ai_tool(tool: Tool) -> "pydantic_ai.Tool[Any]":
    import pydantic_ai

    async def invoke(**arguments: Any) -> str:
        return await tool.acall(arguments)

    return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, tool.parameters)


def langchain_tool(tool: Tool) -> "langchain_core.tools.BaseTool":
    from langchain_core.tools import BaseTool

    # A `StructuredTool` would take a field named `config` for its own argument.
    class CapabilityTool(BaseTool):
        def _run(self, /, *_: Any, **arguments: Any) -> str:
            return tool.call(arguments)

        async def _arun(self, /, *_: Any, **arguments: Any) -> str:
            return await tool.acall(arguments)

    return CapabilityTool(name=tool.name, description=tool.description, args_schema=tool.parameters)
