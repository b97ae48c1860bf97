"""Runs the steps of a task whose money is held."""
