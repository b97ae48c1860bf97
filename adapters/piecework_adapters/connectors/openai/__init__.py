"""The connector for OpenAI-compatible chat endpoints, and for function tools in OpenAI's format."""
