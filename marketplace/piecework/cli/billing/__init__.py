"""Commands for money: top-ups, payouts, refunds, subscriptions and statements."""
