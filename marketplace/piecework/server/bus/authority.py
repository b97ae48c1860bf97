"""NATS credentials in operator mode: one account, whose key signs a JWT for each user."""

import base64
import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import nkeys

from piecework_schemas import limits

_HEADER = {"typ": "JWT", "alg": "ed25519-nkey"}
_SEED_BYTES = 32

# NATS reads a limit that is left out as zero, and -1 as none.
_USER_LIMITS = {"subs": -1, "data": -1, "payload": -1}
_ACCOUNT_LIMITS = {**_USER_LIMITS, "conn": -1, "leaf": 0}


@dataclass(frozen=True)
class UserCredentials:
    jwt: str
    seed: str = field(repr=False)


@dataclass(frozen=True)
class NatsConfiguration:
    """The secret that Piecework keeps, and the nats-server configuration that trusts it."""

    account_seed: str = field(repr=False)
    server_config: str


class Authority:
    """Issues users of the one account that the platform and its agents share."""

    def __init__(self, account_seed: str) -> None:
        self._account = _account_key(account_seed)

    def issue(
        self, name: str, *, publish: Sequence[str], subscribe: Sequence[str], expires_at: datetime
    ) -> UserCredentials:
        """A user confined to these subjects, whom the server disconnects at `expires_at`."""
        permissions = {"pub": _only(publish), "sub": _only(subscribe)}
        # An expiry of zero would mean "never".
        return self._user(name, permissions, exp=max(1, int(expires_at.timestamp())))

    def issue_unlimited(self, name: str) -> UserCredentials:
        """A user for the platform's own connection: every subject, and no expiry."""
        return self._user(name, {})

    def _user(self, name: str, permissions: dict[str, Any], **claims: int) -> UserCredentials:
        user = _new_key(nkeys.PREFIX_BYTE_USER)
        grant = {"type": "user", **_USER_LIMITS, **permissions}
        return UserCredentials(_jwt(self._account, user, name, grant, **claims), user.seed.decode())


def new_deployment() -> NatsConfiguration:
    """Fresh keys. Those of the operator and the system account are dropped after signing."""
    operator = _new_key(nkeys.PREFIX_BYTE_OPERATOR)
    system = _new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    account = _new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    return NatsConfiguration(account.seed.decode(), _server_config(operator, system, account))


def _server_config(operator: nkeys.KeyPair, system: nkeys.KeyPair, account: nkeys.KeyPair) -> str:
    grant = {"type": "account", "limits": _ACCOUNT_LIMITS}
    return (
        f'operator: "{_jwt(operator, operator, "piecework", {"type": "operator"})}"\n'
        f'system_account: "{_public(system)}"\n'
        "resolver: MEMORY\n"
        "resolver_preload: {\n"
        f'  {_public(system)}: "{_jwt(operator, system, "system", grant)}"\n'
        f'  {_public(account)}: "{_jwt(operator, account, "piecework", grant)}"\n'
        "}\n"
        f"max_payload: {limits.NATS_MESSAGE_BYTES}\n"
    )


def _only(subjects: Sequence[str]) -> dict[str, list[str]]:
    if isinstance(subjects, str):
        # Taken letter by letter, "work.>" would allow ">", which is every subject.
        raise TypeError("Subjects must be a list of strings, not one string.")
    # To NATS, an empty allow list allows everything.
    return {"allow": list(subjects)} if subjects else {"deny": [">"]}


def _jwt(
    issuer: nkeys.KeyPair, subject: nkeys.KeyPair, name: str, grant: dict[str, Any], **more: int
) -> str:
    claims = {"iss": _public(issuer), "sub": _public(subject), "name": name, **more}
    body = {**claims, "nats": {**grant, "version": 2}}
    body["jti"] = hashlib.sha256(json.dumps(body).encode()).hexdigest()
    signed = b".".join(_base64(json.dumps(part).encode()) for part in (_HEADER, body))
    return (signed + b"." + _base64(issuer.sign(signed))).decode()


def _account_key(seed: str) -> nkeys.KeyPair:
    try:
        encoded = seed.strip().encode("ascii")
        _, raw = nkeys.decode_seed(encoded)
        # nkeys does not verify the checksum. Encoding again checks it, and the kind of key too.
        if nkeys.encode_seed(raw, nkeys.PREFIX_BYTE_ACCOUNT) == encoded:
            return nkeys.from_seed(encoded)
    except (nkeys.NkeysError, UnicodeError):
        pass
    raise ValueError(
        'This is not a NATS account seed, which is 58 characters long and starts with "SA". '
        "Copy all of the account.seed that `piecework nats-config` wrote."
    )


def _new_key(kind: int) -> nkeys.KeyPair:
    return nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(_SEED_BYTES), kind))


def _public(key: nkeys.KeyPair) -> str:
    return str(key.public_key.decode())


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
