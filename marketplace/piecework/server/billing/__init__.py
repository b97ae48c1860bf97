"""Money beyond the paid call, as accounts meet it."""
