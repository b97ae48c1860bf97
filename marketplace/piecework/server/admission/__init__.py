"""Admission control: rate limits, concurrency limits and load shedding."""
