"""Commands for the catalog: listings, capabilities, search and the field dictionary."""
