"""Every route of the web app."""

from piecework.server.web import (
    account,
    assets,
    auth_pages,
    buying,
    consent,
    operating,
    selling,
    storefront,
)

ROUTES = (
    assets.get_asset,
    *auth_pages.ROUTES,
    *consent.ROUTES,
    *storefront.ROUTES,
    *buying.ROUTES,
    *account.ROUTES,
    *selling.ROUTES,
    *operating.ROUTES,
)
