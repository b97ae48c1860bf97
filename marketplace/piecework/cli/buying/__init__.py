"""Ordering a task, seeing it through, and what it leaves behind."""
