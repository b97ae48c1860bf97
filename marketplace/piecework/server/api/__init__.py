"""The HTTP API's routes, by subject. Each reads a request and calls an operation."""
