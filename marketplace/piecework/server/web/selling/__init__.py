"""A seller's pages: listings, imports, fields, earnings and payouts."""

from piecework.server.web.selling import earnings, fields, importing, listings, publishing, releases

ROUTES = (
    *listings.ROUTES,
    *releases.ROUTES,
    *publishing.ROUTES,
    *importing.ROUTES,
    *fields.ROUTES,
    *earnings.ROUTES,
)
