"""Signs what the marketplace sends, as Standard Webhooks specifies."""

import base64
import secrets
from datetime import datetime
from functools import lru_cache

from standardwebhooks import Webhook

_SECRET_BYTES = 32
_signer = lru_cache(maxsize=1024)(Webhook)


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(_SECRET_BYTES)).decode()


def signed_headers(secret: str, message_id: str, body: bytes, now: datetime) -> dict[str, str]:
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": _signer(secret).sign(message_id, now, body),
    }
