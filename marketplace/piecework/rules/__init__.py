"""Validation and verification rules with no I/O, which the server and `piecework test` share."""
