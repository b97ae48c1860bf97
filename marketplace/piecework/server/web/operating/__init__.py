"""operating"""

ROUTES = ()
