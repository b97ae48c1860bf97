"""Finding listings and capabilities by words, meaning, fields, price and score."""
