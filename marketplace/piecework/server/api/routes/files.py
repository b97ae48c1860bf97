"""Uploading and fetching files."""

ROUTES = ()
