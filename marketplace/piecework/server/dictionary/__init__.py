"""The field dictionary: its in-memory copy, changes to it, and proposals."""
