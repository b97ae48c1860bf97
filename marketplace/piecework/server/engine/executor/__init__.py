"""The executor: runs a task's steps, with retries, fallbacks, rollback and settlement."""
