"""The pages that anyone may read: the store, listings, capabilities, the dictionary and the API."""

from piecework.server.web.storefront import capabilities, dictionary, listings, reference, store

ROUTES = (
    *store.ROUTES,
    *listings.ROUTES,
    *capabilities.ROUTES,
    *dictionary.ROUTES,
    *reference.ROUTES,
)
