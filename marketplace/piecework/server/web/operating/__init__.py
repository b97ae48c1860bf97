"""The operator's pages."""

from piecework.server.web.operating import (
    accounts,
    books,
    cases,
    decisions,
    fields,
    payouts,
    recovery,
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
    *recovery.ROUTES,
    *settings.ROUTES,
)
