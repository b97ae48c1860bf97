"""One archive of a whole marketplace: taking it, and restoring it."""
