"""The OpenAI-compatible gateway, which serves each capability as a model of two APIs."""
