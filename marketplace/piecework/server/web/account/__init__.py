"""A customer's pages: the overview, the wallet, keys, subscriptions, spending and statements."""

from piecework.server.web.account import home, integrations, reports, subscriptions, wallet

ROUTES = (
    *home.ROUTES,
    *wallet.ROUTES,
    *integrations.ROUTES,
    *subscriptions.ROUTES,
    *reports.ROUTES,
)
