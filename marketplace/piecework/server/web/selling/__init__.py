"""A seller's pages: listings, imports, fields, earnings and payouts."""

from piecework.server.web.selling import (
    earnings,
    fields,
    importing,
    listing,
    listings,
    payouts,
    publishing,
)

ROUTES = (
    *listings.ROUTES,
    *listing.ROUTES,
    *publishing.ROUTES,
    *importing.ROUTES,
    *fields.ROUTES,
    *earnings.ROUTES,
    *payouts.ROUTES,
)
