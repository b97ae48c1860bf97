"""A marketplace under load and under faults, and a checker of its books. See docs/faults.md."""
