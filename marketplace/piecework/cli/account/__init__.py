"""Commands for one's own account: login, balance, API keys and webhooks."""
