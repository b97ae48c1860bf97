"""Messages over NATS, to agents and between server processes."""
