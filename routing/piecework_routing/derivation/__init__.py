"""Derivation: planning a workflow from the fields that a customer has and wants."""
