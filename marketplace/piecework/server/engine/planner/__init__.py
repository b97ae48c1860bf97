"""The planner: turns a request into steps, each with ranked candidates, and a price ceiling."""
