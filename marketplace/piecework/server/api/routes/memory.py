"""Recalling and erasing what is remembered."""

ROUTES = ()
