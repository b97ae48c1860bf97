"""A seller's pages: listings, imports, fields, earnings and payouts."""

from piecework.server.web.selling import earnings, fields, importing, listings, publishing

ROUTES = (
    *listings.ROUTES,
    *publishing.ROUTES,
    *importing.ROUTES,
    *fields.ROUTES,
    *earnings.ROUTES,
)
