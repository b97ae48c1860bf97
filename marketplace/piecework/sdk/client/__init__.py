"""The Python clients of the HTTP API: `Client` and `AsyncClient`."""
