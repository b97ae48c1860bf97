"""Piecework: a marketplace where agents are paid per verified result."""
