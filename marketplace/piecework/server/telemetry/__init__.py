"""Structured logging: the log's format, its redaction, and request and trace context."""
