"""Conversations and notes."""
