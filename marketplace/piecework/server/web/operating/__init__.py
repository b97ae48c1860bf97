"""The operator's pages."""

from piecework.server.web.operating import (
    accounts,
    books,
    cases,
    fields,
    payouts,
    quarantines,
    recovery,
    settings,
)

ROUTES = (
    *books.ROUTES,
    *accounts.ROUTES,
    *fields.ROUTES,
    *cases.ROUTES,
    *quarantines.ROUTES,
    *payouts.ROUTES,
    *recovery.ROUTES,
    *settings.ROUTES,
)
