"""Batches: reading a file of rows, running a task for each, and exporting the results."""
