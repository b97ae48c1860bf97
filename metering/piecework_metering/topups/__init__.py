"""Money that comes in by card."""
