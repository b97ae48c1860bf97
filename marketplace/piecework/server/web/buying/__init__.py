"""buying"""

ROUTES = ()
