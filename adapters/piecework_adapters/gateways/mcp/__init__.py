"""The MCP gateway, which serves each capability as a tool."""
