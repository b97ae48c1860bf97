"""Ratings and the operator's decisions."""
