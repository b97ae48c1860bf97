"""Importing agents that speak another protocol as listings."""
