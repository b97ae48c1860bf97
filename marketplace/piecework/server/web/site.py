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

ROUTES = (
    assets.get_asset,
    *auth_pages.ROUTES,
    *consent.ROUTES,
    *site_pages.ROUTES,
    *storefront.ROUTES,
    *buying.ROUTES,
    *account.ROUTES,
    *selling.ROUTES,
    *operating.ROUTES,
)
