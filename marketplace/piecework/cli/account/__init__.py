"""One's own account: logging in, its balance, keys and webhooks."""
