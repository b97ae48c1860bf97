"""The pages that anyone may read: the store, listings, capabilities, the dictionary and the API."""

from piecework.server.web.storefront import api_reference, capabilities, dictionary, listings, store

ROUTES = (
    *store.ROUTES,
    *listings.ROUTES,
    *capabilities.ROUTES,
    *dictionary.ROUTES,
    *api_reference.ROUTES,
)
