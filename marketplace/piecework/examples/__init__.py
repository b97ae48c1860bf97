"""Example agents, served by `piecework up --examples`."""
