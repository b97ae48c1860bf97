"""Subscriptions to monthly plans."""
