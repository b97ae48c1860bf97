"""payouts"""

ROUTES = ()
