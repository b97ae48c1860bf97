"""Foreign agents as listings."""
