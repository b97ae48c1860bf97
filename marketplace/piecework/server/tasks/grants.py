"""Grants: encrypted bearer tokens that give one attempt access to its own files and notes.

Any process can check one, without a query. An agent cannot read one, so it does not show whose
task it is for, or that the task is a probe.
"""

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from piecework_schemas import limits, wire
from piecework_schemas.errors import Unauthenticated

_PREFIX = "grant_"
_NONCE_BYTES = 12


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
    #: Only a token for posting the attempt's result has this, the attempt's deadline.
    result_due: datetime | None = None
    #: The connected app that ordered the task, whose notes are its own.
    app_id: str = ""


class Grants:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(secret, b"grants", "sha256"))

    def issue(self, grant: Grant) -> str:
        padding = b" " * (2 * limits.NAME_CHARS - len(grant.customer_id + grant.app_id))
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, wire.encode(grant) + padding, None)
        return _PREFIX + urlsafe_b64encode(nonce + sealed).decode()

    def check(self, token: str, now: datetime) -> Grant:
        try:
            sealed = urlsafe_b64decode(token.removeprefix(_PREFIX))
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (ValueError, InvalidTag):
            raise Unauthenticated("This is not a grant that the marketplace gave out.") from None
        grant = wire.load(plain, Grant)
        if grant.expires_at <= now:
            raise Unauthenticated("This grant has expired with its attempt.")
        return grant


def is_grant(token: str) -> bool:
    return token.startswith(_PREFIX)
