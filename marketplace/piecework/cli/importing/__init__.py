"""Commands that import an external agent (A2A, MCP, OpenAPI, OpenAI or Apify) as a listing."""
