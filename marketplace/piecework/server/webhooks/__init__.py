"""Webhooks: signed notices to accounts' endpoints, sent from a transactional outbox."""
