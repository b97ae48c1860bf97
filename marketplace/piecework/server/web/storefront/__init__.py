"""The pages that anyone may read: the store, with its catalog, its workflows and its reference."""

from piecework.server.web.storefront import (
    api_reference,
    capabilities,
    dictionary,
    examples,
    listings,
    store,
    workflows,
)

ROUTES = (
    *store.ROUTES,
    *listings.ROUTES,
    *capabilities.ROUTES,
    *examples.ROUTES,
    *workflows.ROUTES,
    *dictionary.ROUTES,
    *api_reference.ROUTES,
)
