"""Loop detection: the header that counts how many marketplaces a request has passed through."""

import re

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

HEADER = "Piecework-Hops"


def hops_in(header: str | None) -> int:
    """The count in the header. Raises InvalidRequest if it has reached the limit."""
    if header is None:
        return 0
    if not re.fullmatch(r"\d{1,9}", header, re.ASCII):
        raise InvalidRequest(f"{HEADER} must be a whole number.")
    if int(header) >= limits.MARKETPLACE_HOPS:
        raise InvalidRequest(
            f"This request has passed through {int(header)} marketplaces, and may pass no more. "
            "Some listings probably import each other in a loop: withdraw one of them."
        )
    return int(header)
