"""topups"""

ROUTES = ()
