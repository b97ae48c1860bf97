"""A customer's pages: the overview, the wallet, keys, subscriptions, spending and statements."""

from piecework.server.web.account import (
    home,
    integrations,
    labels,
    reports,
    subscriptions,
    task_defaults,
    wallet,
)

ROUTES = (
    *home.ROUTES,
    *wallet.ROUTES,
    *integrations.ROUTES,
    *subscriptions.ROUTES,
    *reports.ROUTES,
    *labels.ROUTES,
    *task_defaults.ROUTES,
)
