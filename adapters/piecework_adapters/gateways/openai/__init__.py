"""The OpenAI-compatible gateway, which serves each capability as a chat model."""
