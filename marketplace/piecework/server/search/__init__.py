"""Catalog search, by keywords and by embeddings."""
