"""Payouts to sellers. `operations.py` puts the parts together."""
