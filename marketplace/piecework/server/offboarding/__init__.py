"""Leaving: exporting an account's data, closing the account, and erasing its data."""
