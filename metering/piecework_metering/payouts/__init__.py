"""Money that goes out to developers."""
