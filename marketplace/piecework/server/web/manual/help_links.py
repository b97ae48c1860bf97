"""The page of the manual that helps with each page of the web app."""

from fnmatch import fnmatchcase

#: The first pattern that fits a path applies.
HELP_PAGES = {
    "/playground*": "buying",
    "/tasks*": "tasks",
    "/workflows*": "workflows",
    "/batches*": "batches",
    "/schedules*": "schedules",
    "/usage*": "labels",
    "/wallet*": "money",
    "/billing*": "payments",
    "/subscriptions*": "subscriptions",
    "/statements*": "statements",
    "/keys/webhooks*": "webhooks",
    "/keys*": "buying",
    "/members*": "members",
    "/account*": "web",
    "/leave*": "leaving",
    "/capabilities/*/cases*": "answer-keys",
    "/capabilities*": "catalog",
    "/dictionary*": "dictionary",
    "/sell/listings/*/accuracy": "accuracy",
    "/sell/listings/*/plans": "subscriptions",
    "/sell/listings/*/prices": "money",
    "/sell/listings/*/ranking": "routing",
    "/sell/listings/*/versions": "releases",
    "/sell/listings/*/opportunities": "importing",
    "/sell/import*": "importing",
    "/sell/publish*": "manifests",
    "/sell/fields*": "dictionary",
    "/sell/earnings*": "payouts",
    "/sell/payouts*": "payouts",
    "/sell/*": "selling",
    "/operate/fields*": "dictionary",
    "/operate/payouts*": "payouts",
    "/operate/revenue*": "statements",
    "/operate/books*": "statements",
    "/operate/site*": "site",
    "/operate/settings*": "settings",
    "/operate/*": "operating",
}


def help_for(path: str) -> str | None:
    fitting = (name for pattern, name in HELP_PAGES.items() if fnmatchcase(path, pattern))
    return next((f"/docs/{name}" for name in fitting), None)
