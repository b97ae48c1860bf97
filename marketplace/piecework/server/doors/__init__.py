"""The marketplace in other protocols: MCP, A2A and OpenAI. Each leads to the one intake."""
