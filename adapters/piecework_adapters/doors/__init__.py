"""Foreign clients buy here: MCP, A2A and OpenAI, each served from a `Counter`."""
