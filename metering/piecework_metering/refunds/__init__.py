"""Money that goes back to a task's customer."""
