"""selling"""

ROUTES = ()
