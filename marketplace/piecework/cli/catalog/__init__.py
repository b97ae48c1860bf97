"""What is on offer: listings, capabilities and the field dictionary."""
