"""Paying in, being paid, and reading the books."""
