"""The Stripe API client, its errors and its webhook events."""
