"""Files, which travel by reference."""
