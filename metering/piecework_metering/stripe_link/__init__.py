"""The way to Stripe."""
