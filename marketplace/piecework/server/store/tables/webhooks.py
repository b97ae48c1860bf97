"""Webhook endpoints and their outbox."""
