"""Every route of the web app."""

from piecework.server.web import account, assets, buying, entrance, operating, selling, storefront

ROUTES = (
    assets.get_asset,
    *entrance.ROUTES,
    *storefront.ROUTES,
    *buying.ROUTES,
    *account.ROUTES,
    *selling.ROUTES,
    *operating.ROUTES,
)
