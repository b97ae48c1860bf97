"""What the addresses of a seller's pages stand for."""

from piecework.server.web.visits import Visit

LISTING = "/sell/listings/{name:str}"


def own(visit: Visit, name: str) -> str:
    """ACCOUNT/NAME"""
    return f"{visit.caller.account_name}/{name}"


def page_of(listing: str) -> str:
    return f"/sell/listings/{listing.partition('/')[2]}"
