"""Billing operations: authorization, transactions and webhooks around `piecework_metering`."""
