"""The manual, as the running server serves it, and the reference that is generated from code."""
