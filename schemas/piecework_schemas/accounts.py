"""Accounts, their keys and their balances."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import Label, Slug

#: `read` sees the account's things, `buy` runs tasks, `sell` publishes and serves agents,
#: and `manage` makes keys and, for the operator, runs the marketplace.
Scope = Literal["read", "buy", "sell", "manage"]
ALL_SCOPES: tuple[Scope, ...] = get_args(Scope)


class AccountRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An account to open. Any account may both buy and sell."""

    name: Slug
    admitted: bool = True


class Account(Struct, frozen=True):
    """A customer, a seller, or both."""

    id: str
    name: str
    operator: bool
    #: Whether its listings get traffic that was not pinned to them.
    admitted: bool
    created_at: datetime
    #: The operator's reason, for as long as it is suspended.
    suspension: str | None = None


class NewAccount(Account, frozen=True, kw_only=True):
    """An account with its first key, which is shown only here."""

    api_key: str


class KeyRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """A key to make. Without `scopes` it gets those of the key that asks."""

    name: Label
    scopes: Annotated[tuple[Scope, ...], Meta(min_length=1, max_length=10)] | None = None


class Key(Struct, frozen=True):
    """An API key, without its secret."""

    id: str
    name: str
    scopes: tuple[Scope, ...]
    created_at: datetime


class NewKey(Key, frozen=True):
    """A key with its secret, which is shown only here."""

    api_key: str


class CreditRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Money that the operator grants to an account."""

    amount: Money
    reason: Label

    def __post_init__(self) -> None:
        require_payable("amount", self.amount)
        if not self.amount:
            raise ValueError("amount must be above 0")


class Balance(Struct, frozen=True):
    """What an account can spend, what its running tasks hold, and what it has earned."""

    currency: str
    available: Money
    held: Money
    earnings: Money


class Audit(Struct, frozen=True):
    """The books, recomputed from their entries."""

    ok: bool
    problems: list[str]
    #: The platform's cut of all charges.
    platform: Money
    held: Money
    #: All that came in, which equals `wallets` + `earnings` + `platform`.
    credited: Money
    #: What customers have, held or not.
    wallets: Money
    earnings: Money
