"""A seller's pages: listings, imports, fields, earnings and payouts."""

from piecework.server.web.selling import (
    accuracy,
    earnings,
    editing,
    fields,
    importing,
    listings,
    publishing,
    releases,
)

ROUTES = (
    *listings.ROUTES,
    *editing.ROUTES,
    *accuracy.ROUTES,
    *releases.ROUTES,
    *publishing.ROUTES,
    *importing.ROUTES,
    *fields.ROUTES,
    *earnings.ROUTES,
)
