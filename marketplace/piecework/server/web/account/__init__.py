"""A customer's pages: overview, wallet, keys, members, subscriptions, spending and settings."""

from piecework.server.web.account import (
    billing,
    home,
    integrations,
    labels,
    members,
    reports,
    settings,
    subscriptions,
    task_defaults,
    transactions,
    wallet,
)

ROUTES = (
    *home.ROUTES,
    *wallet.ROUTES,
    *billing.ROUTES,
    *transactions.ROUTES,
    *integrations.ROUTES,
    *subscriptions.ROUTES,
    *reports.ROUTES,
    *labels.ROUTES,
    *task_defaults.ROUTES,
    *settings.ROUTES,
    *members.ROUTES,
)
