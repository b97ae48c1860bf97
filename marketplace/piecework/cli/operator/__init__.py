"""Commands for the operator: running servers, accounts, settings, audits and backups."""
