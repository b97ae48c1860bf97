"""Trying an agent with no marketplace."""
