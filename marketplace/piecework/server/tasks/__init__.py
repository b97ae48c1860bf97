"""The way of a task: plan, hold, send, verify, settle."""
