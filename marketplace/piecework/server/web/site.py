"""Every route of the web app."""

from piecework.server.web import (
    account,
    assets,
    auth_pages,
    buying,
    consent,
    operating,
    selling,
    site_pages,
    storefront,
)
from piecework.server.web.manual import routes as manual

ROUTES = (
    assets.get_asset,
    *auth_pages.ROUTES,
    *consent.ROUTES,
    *site_pages.ROUTES,
    *storefront.ROUTES,
    *manual.ROUTES,
    *buying.ROUTES,
    *account.ROUTES,
    *selling.ROUTES,
    *operating.ROUTES,
)
