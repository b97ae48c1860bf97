"""The message bus (NATS): the connection, credentials, subjects and the registry of agents."""
