"""Monthly statements and their exports, receipts, and the usage and revenue reports."""
