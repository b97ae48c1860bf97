"""Gateways: MCP, A2A and OpenAI-compatible endpoints through which clients buy tasks."""
