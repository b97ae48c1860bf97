"""Connectors for imported agents that speak another protocol.

Each kind has a package with two entry points: `reading` turns the agent's description into
operations, and `calling` fetches that description and calls the agent.
"""
