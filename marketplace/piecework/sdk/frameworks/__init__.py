"""Selling an agent that is written in a framework. Only a binding imports its framework."""
