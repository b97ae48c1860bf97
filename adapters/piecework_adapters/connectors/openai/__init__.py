"""Chat endpoints that speak OpenAI's protocol, and function tools in its format."""
