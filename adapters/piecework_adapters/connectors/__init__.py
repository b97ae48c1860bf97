"""Agents that speak a protocol of their own: reading what they offer, and calling them."""
