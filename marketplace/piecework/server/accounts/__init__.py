"""Accounts, API keys, authentication and sign-in."""
