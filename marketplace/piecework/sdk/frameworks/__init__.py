"""Selling an agent that is written in a framework, and giving one tools. None is required."""
