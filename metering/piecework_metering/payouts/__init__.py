"""Money that goes out to sellers."""
