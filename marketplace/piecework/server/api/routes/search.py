"""Searching the catalog."""

ROUTES = ()
