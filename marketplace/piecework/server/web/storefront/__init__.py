"""storefront"""

ROUTES = ()
