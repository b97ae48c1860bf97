"""Clients for language models and embedding models."""
