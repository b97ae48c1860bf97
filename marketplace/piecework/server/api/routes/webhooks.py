"""An account's webhook endpoints."""

ROUTES = ()
