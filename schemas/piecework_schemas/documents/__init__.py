"""Readers for YAML, JSON and TOML documents, with line numbers in errors and limits on size."""
