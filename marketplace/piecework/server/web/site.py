"""Every route of the web app."""

from piecework.server.web import assets, buying, entrance, operating, selling, storefront

ROUTES = (
    assets.get_asset,
    *entrance.ROUTES,
    *storefront.ROUTES,
    *buying.ROUTES,
    *selling.ROUTES,
    *operating.ROUTES,
)
