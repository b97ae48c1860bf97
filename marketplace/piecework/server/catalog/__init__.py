"""The catalog: listings, their versions and contracts, publishing and reputation."""
