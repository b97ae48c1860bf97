"""Runs the official conformance kits of MCP and A2A against a marketplace on loopback."""
