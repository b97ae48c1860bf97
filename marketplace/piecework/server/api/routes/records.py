"""A listing's measured record: ratings, standings and trials."""

ROUTES = ()
