"""Outbound HTTP: the SSRF guard, request signing, and timing that leaves out our own delays."""
