"""Real PostgreSQL and NATS servers, installed and run for `piecework up`."""
