"""What a statement calls each kind of ledger entry."""

_TITLES = {
    "credit": "Credit from the operator",
    "debit": "Credit taken back",
    "fee": "Sellers' fees",
    "cut": "The marketplace's cut",
    "topup": "Top-ups",
    "topup_refund": "Top-ups refunded",
    "refund_fee": "Refunds of sellers' fees",
    "refund_cut": "Refunds of the marketplace's cut",
}


def title_of(kind: str) -> str:
    return _TITLES.get(kind) or kind.replace("_", " ").capitalize()
