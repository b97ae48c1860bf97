"""What a process tells its operator: metrics, logs and traces."""
