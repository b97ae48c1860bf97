"""`piecework test` and `piecework eval`: running an agent locally, with no marketplace."""
