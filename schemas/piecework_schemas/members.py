"""The people who share an account, and their roles."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.accounts import ALL_SCOPES, Scope

Role = Literal["owner", "developer", "billing", "viewer"]
#: The most that a member's sessions, keys and connected apps may do.
ROLE_SCOPES: dict[Role, frozenset[Scope]] = {
    "owner": frozenset(ALL_SCOPES),
    "developer": frozenset(("read", "buy", "sell")),
    "billing": frozenset(("read",)),
    "viewer": frozenset(("read",)),
}


class Member(Struct, frozen=True):
    """A person in an account, with a sign-in and keys of their own."""

    id: str
    name: Annotated[
        str, Meta(description="ACCOUNT for the member who opened it, and otherwise ACCOUNT/NAME.")
    ]
    role: Role
    email: Annotated[str | None, Meta(description="Null until it is confirmed.")]
    has_second_factor: bool
    created_at: datetime
