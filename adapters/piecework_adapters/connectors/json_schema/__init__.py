"""Converts third-party JSON Schemas, in any dialect, to schemas that the dictionary accepts."""
