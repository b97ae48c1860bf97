"""refunds"""

ROUTES = ()
