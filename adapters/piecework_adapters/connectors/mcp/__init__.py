"""The connector for MCP servers, over HTTP and over stdio."""
