"""Dispatch: sends one assignment to an agent over NATS, over HTTP or through a connector."""
