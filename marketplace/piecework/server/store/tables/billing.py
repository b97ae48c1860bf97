"""Price rises and contests."""
