"""The server's side of the MCP, A2A and OpenAI gateways: their routes and their backend."""
