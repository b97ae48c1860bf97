"""The routes, by subject. Each only reads a request and calls what does the work."""
