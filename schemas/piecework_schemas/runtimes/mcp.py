"""mcp"""

from piecework_schemas.runtimes.foreign import ForeignRuntime


class McpRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="mcp"):
    pass
