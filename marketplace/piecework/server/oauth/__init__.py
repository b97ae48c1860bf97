"""The OAuth 2.1 authorization server: clients, consent, and the grants that result."""
