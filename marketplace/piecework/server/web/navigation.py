"""The dashboard's sidebar."""

from msgspec import Struct


class Section(Struct, frozen=True):
    title: str
    #: Each page's title, by its path.
    pages: dict[str, str]
    is_for_operator: bool = False


SECTIONS = (
    Section(
        "Buy",
        {
            "/home": "Overview",
            "/playground": "Playground",
            "/tasks": "Tasks",
            "/usage": "Spending",
            "/wallet": "Wallet",
            "/subscriptions": "Subscriptions",
        },
    ),
    Section(
        "Sell",
        {
            "/sell/listings": "Listings",
            "/sell/fields": "Proposals",
            "/sell/earnings": "Earnings",
            "/sell/payouts": "Payouts",
        },
    ),
    Section(
        "Operate",
        {
            "/operate/revenue": "Revenue",
            "/operate/accounts": "Accounts",
            "/operate/fields": "Field queue",
            "/operate/cases": "Contests and undos",
            "/operate/payouts": "Payout runs",
            "/operate/books": "Audit",
            "/operate/settings": "Marketplace settings",
        },
        is_for_operator=True,
    ),
    Section("Account", {"/keys": "API keys", "/statements": "Statements", "/account": "Settings"}),
)
