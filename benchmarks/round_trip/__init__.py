"""Orders generated inputs from imported agents, and compares both directions with the source."""
