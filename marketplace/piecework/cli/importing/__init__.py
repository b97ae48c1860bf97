"""Turning a foreign agent into a listing, and looking after it."""
