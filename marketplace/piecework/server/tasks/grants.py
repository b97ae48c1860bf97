"""Grants: signed bearer tokens that give one attempt access to its own files and notes.

Any process can check one, without a query.
"""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime

from msgspec import Struct

from piecework_schemas import wire
from piecework_schemas.errors import Unauthenticated

_PREFIX = "grant_"


class Grant(Struct, frozen=True, kw_only=True, array_like=True):
    attempt_id: str
    step_id: str
    task_id: str
    customer_id: str
    seller_id: str
    listing_id: str
    #: The files that it may read.
    files: tuple[str, ...]
    may_upload: bool
    may_recall: bool
    expires_at: datetime


class Grants:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def issue(self, grant: Grant) -> str:
        body = _PREFIX + urlsafe_b64encode(wire.encode(grant)).decode()
        return f"{body}.{self._signature(body)}"

    def check(self, token: str, now: datetime) -> Grant:
        body, _, signature = token.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(body).encode()):
            raise Unauthenticated("This is not a grant that the marketplace gave out.")
        grant = wire.load(urlsafe_b64decode(body.removeprefix(_PREFIX)), Grant)
        if grant.expires_at <= now:
            raise Unauthenticated("This grant has expired with its attempt.")
        return grant

    def _signature(self, body: str) -> str:
        return hmac.digest(self._secret, body.encode(), "sha256").hex()


def is_grant(token: str) -> bool:
    return token.startswith(_PREFIX)
