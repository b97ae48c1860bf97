"""Schedules: tasks and batches that the marketplace orders on a cron line."""
