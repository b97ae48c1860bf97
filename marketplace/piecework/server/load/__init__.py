"""Sharing one process among all who ask for more than it can do."""
