"""account"""

ROUTES = ()
