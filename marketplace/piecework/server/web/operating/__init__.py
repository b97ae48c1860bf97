"""The operator's pages."""

from piecework.server.web.operating import (
    accounts,
    books,
    cases,
    decisions,
    fields,
    payouts,
    revenue,
    settings,
)

ROUTES = (
    *revenue.ROUTES,
    *accounts.ROUTES,
    *decisions.ROUTES,
    *fields.ROUTES,
    *cases.ROUTES,
    *payouts.ROUTES,
    *books.ROUTES,
    *settings.ROUTES,
)
