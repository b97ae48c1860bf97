"""imports"""

ROUTES = ()
