"""The tables of refunds."""
