"""Signed notices to accounts' own endpoints, sent from an outbox."""
