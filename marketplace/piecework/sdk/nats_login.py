"""How a NATS user JWT and its seed become nats-py's options."""

from base64 import urlsafe_b64encode
from typing import Any

import nkeys


def login_options(jwt: str, seed: str) -> dict[str, Any]:
    """Options for `nats.connect` that log in from memory, with no credentials file."""
    keys = nkeys.from_seed(seed.encode())

    def sign(nonce: str) -> bytes:
        return urlsafe_b64encode(keys.sign(nonce.encode())).rstrip(b"=")

    return {"user_jwt_cb": jwt.encode, "signature_cb": sign}
