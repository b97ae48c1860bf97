"""Payouts: paying sellers their earnings, through Stripe Connect or by hand."""
