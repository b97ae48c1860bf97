"""The tables of topups."""
