"""Commands for sellers: writing, checking, publishing and serving an agent."""
