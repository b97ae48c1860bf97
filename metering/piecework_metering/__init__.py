"""The books: rating, holds, the ledger and its audit. Owners are known only by id."""
