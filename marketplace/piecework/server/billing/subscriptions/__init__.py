"""Monthly plans, and subscriptions to them."""
