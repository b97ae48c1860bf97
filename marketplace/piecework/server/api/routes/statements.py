"""statements"""

ROUTES = ()
