"""Reputation: what has been measured of each listing's work, and its circuit breakers."""
