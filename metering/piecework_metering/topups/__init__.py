"""Top-ups: money that customers pay in by card."""
