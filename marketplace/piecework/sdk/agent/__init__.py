"""Writing an agent in Python, and serving it over NATS."""
