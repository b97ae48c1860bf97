"""Foreign protocols, field mapping, and the one guarded way out to the network."""
