"""Statements, receipts and reports, read from rollups of the ledger."""
