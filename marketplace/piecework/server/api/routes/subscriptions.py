"""subscriptions"""

ROUTES = ()
