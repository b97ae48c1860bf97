"""The workflow engine: accepts a task, plans it, runs its steps and commits their charges."""
