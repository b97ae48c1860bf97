"""Round trips against other people's MCP and A2A servers."""
