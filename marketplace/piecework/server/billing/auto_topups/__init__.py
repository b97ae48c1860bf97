"""Automatic top-ups from a saved card."""
