"""A customer's pages: the overview, the wallet, keys, subscriptions, spending and statements."""

from piecework.server.web.account import (
    home,
    keys,
    spending,
    statements,
    subscriptions,
    wallet,
    webhooks,
)

ROUTES = (
    *home.ROUTES,
    *wallet.ROUTES,
    *keys.ROUTES,
    *webhooks.ROUTES,
    *subscriptions.ROUTES,
    *spending.ROUTES,
    *statements.ROUTES,
)
