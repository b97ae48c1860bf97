"""Rating, the double-entry ledger and its audit, with a folder or file for each billing feature.

Functions take a connection and never commit, and know owners only by id. `server/billing/` has the
same features, and adds authorization, transactions and webhooks.
"""
