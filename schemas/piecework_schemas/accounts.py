"""Accounts, their API keys, their balances and their sign-in links."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import force_setattr

from piecework_schemas import limits
from piecework_schemas.money import Money, basis_points, require_payable, require_positive, stated
from piecework_schemas.names import Label, PostalAddress, Slug, Title
from piecework_schemas.requests import Preference

#: `read` sees the account's things, `buy` runs tasks, `sell` publishes and serves agents,
#: and `manage` makes keys and, for the operator, runs the marketplace.
Scope = Literal["read", "buy", "sell", "manage"]
ALL_SCOPES: tuple[Scope, ...] = get_args(Scope)
BudgetPeriod = Literal["day", "month", "total"]
_DENY = Meta(description="Sellers that get none of its tasks: each an ACCOUNT or an ACCOUNT/NAME.")
_PREFER = Meta(description="The `prefer` of a task that has none of its own.")
_MAX_PRICE = Meta(description="The `max_price` of a task that has none of its own.")
_Expiry = Annotated[datetime, Meta(tz=True, description="When the key stops working.")]
_Blocked = Annotated[tuple[Label, ...], Meta(max_length=limits.LISTINGS_PER_FILTER)]


class AccountRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An account to open. Any account may both buy and sell."""

    name: Slug
    admitted: Annotated[
        bool, Meta(description="Whether its listings get tasks that are not pinned to them.")
    ] = True


class Account(Struct, frozen=True):
    """A customer, a seller, or both."""

    id: str
    name: str
    operator: bool
    admitted: Annotated[
        bool, Meta(description="Whether its listings get traffic that was not pinned to them.")
    ]
    created_at: datetime
    suspension: Annotated[
        str | None, Meta(description="The operator's reason, for as long as it is suspended.")
    ] = None
    time_zone: Annotated[
        str, Meta(description="Where its days and months begin, for budgets and statements.")
    ] = "UTC"
    low_balance: Annotated[
        Money | None, Meta(description="It is told when its wallet falls below this.")
    ] = None
    take_percent: Annotated[
        Decimal | None,
        Meta(
            description="The operator's cut of its earnings, where that is not the marketplace's "
            "usual one."
        ),
    ] = None
    deny: Annotated[tuple[str, ...], _DENY] = ()
    prefer: Annotated[Preference | None, _PREFER] = None
    max_price: Annotated[Money | None, _MAX_PRICE] = None
    closed_at: datetime | None = None


class BillingDetails(Struct, frozen=True, forbid_unknown_fields=True):
    """Whom an account's receipts and statements are made out to."""

    legal_name: Label | None = None
    address: PostalAddress | None = None
    tax_id: Title | None = None


class ClosingRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """`forfeit` is the most money, credit and unpaid earnings that the account gives up."""

    forfeit: Money = field(default_factory=Money)

    def __post_init__(self) -> None:
        require_payable("forfeit", self.forfeit)


class ClosingCheck(Struct, frozen=True, kw_only=True):
    """What closing the account now would mean."""

    obstacles: Annotated[list[str], Meta(description="What must be settled first.")]
    refundable: Annotated[Money, Meta(description="Paid money that can go back to its cards.")]
    earnings: Annotated[Money, Meta(description="What has not been paid out.")]
    credit: Annotated[Money, Meta(description="The rest of the wallet, if it is a cent or more.")]
    forfeit: Annotated[Money, Meta(description="All three together: what closing would give up.")]


class AccountChange(Struct, frozen=True, forbid_unknown_fields=True):
    """What an account sets for itself. What is left out stays as it is."""

    time_zone: Annotated[Label | UnsetType, Meta(description='Like "Europe/Paris".')] = UNSET
    low_balance: Annotated[
        Money | UnsetType | None,
        Meta(description="It is told when its wallet falls below this."),
    ] = UNSET
    deny: Annotated[_Blocked | UnsetType | None, _DENY] = UNSET
    prefer: Annotated[Preference | UnsetType | None, _PREFER] = UNSET
    max_price: Annotated[Money | UnsetType | None, _MAX_PRICE] = UNSET

    def __post_init__(self) -> None:
        if self.max_price is not UNSET and self.max_price is not None:
            force_setattr(self, "max_price", stated("max_price", self.max_price))
            require_payable("max_price", self.max_price)
        if isinstance(self.low_balance, Money):
            require_payable("low_balance", self.low_balance)


class TakeRate(Struct, frozen=True, forbid_unknown_fields=True):
    """The operator's cut of one seller's earnings. Null is the marketplace's usual one."""

    take_percent: Decimal | None

    def __post_init__(self) -> None:
        if self.take_percent is not None:
            basis_points("take_percent", self.take_percent)


class NewAccount(Account, frozen=True, kw_only=True):
    """An account with its first key, which is shown only here."""

    api_key: str


class Budget(Struct, frozen=True, forbid_unknown_fields=True):
    """The most that a key's tasks may cost in a day, in a month or in all."""

    amount: Money
    period: BudgetPeriod

    def __post_init__(self) -> None:
        require_payable("amount", self.amount)


class BudgetStanding(Budget, frozen=True):
    """A budget, and how much of it is gone in the present period."""

    spent: Money
    held: Money
    left: Money
    resets_at: datetime | None


class KeyRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A key to make. Without `scopes` it gets those of the key that asks."""

    name: Label
    scopes: Annotated[tuple[Scope, ...], Meta(min_length=1, max_length=10)] | None = None
    budget: Budget | None = None
    expires_at: _Expiry | None = None


class KeyChange(Struct, frozen=True, forbid_unknown_fields=True):
    """What to change of a key. A null takes its budget or its expiry away."""

    name: Label | UnsetType = UNSET
    budget: Budget | UnsetType | None = UNSET
    expires_at: _Expiry | UnsetType | None = UNSET


class ConnectedApp(Struct, frozen=True):
    """An app that the account has connected with OAuth."""

    client_id: str
    redirects_to: Annotated[str, Meta(description="The host or app that received the access.")]
    resource: Annotated[str, Meta(description="The path under which its tokens work.")]


class Key(Struct, frozen=True):
    """An API key or a connected app, without its secret."""

    id: str
    name: str
    scopes: tuple[Scope, ...]
    created_at: datetime
    budget: BudgetStanding | None = None
    suffix: Annotated[str | None, Meta(description="The end of its secret.")] = None
    expires_at: datetime | None = None
    last_used_at: Annotated[datetime | None, Meta(description="It may lag by a minute.")] = None
    app: ConnectedApp | None = None
    member: Annotated[str | None, Meta(description="The name of the member it belongs to.")] = None


class NewKey(Key, frozen=True, kw_only=True):
    """A key with its secret, which is shown only here."""

    api_key: str


class OwnKey(Struct, frozen=True):
    """What the key that asks may do."""

    id: str
    scopes: tuple[Scope, ...]
    budget: Budget | None
    expires_at: datetime | None = None


class CreditRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Money that the operator grants to an account."""

    amount: Money
    reason: Label

    def __post_init__(self) -> None:
        require_positive("amount", self.amount)


class DebitRequest(CreditRequest, frozen=True):
    """Unspent credit that the operator takes back from an account."""


class Balance(Struct, frozen=True, omit_defaults=True):
    """What an account can spend, what its running tasks hold, and what it has earned."""

    currency: str
    available: Money
    held: Annotated[Money, Meta(description="The ceilings of its unfinished tasks.")]
    earnings: Annotated[
        Money,
        Meta(description="All that it is owed as a seller, in the waiting period or past it."),
    ]
    debt: Annotated[
        Money | None,
        Meta(
            description="What it owes, if money that it had spent was taken back. Until then no "
            "paid task runs."
        ),
    ] = None


class Audit(Struct, frozen=True):
    """The books, recomputed from their entries."""

    ok: bool
    problems: list[str]
    platform: Annotated[
        Money, Meta(description="The platform's cut, less refunds and the compensation paid.")
    ]
    held: Money
    credited: Annotated[
        Money,
        Meta(
            description="What the operator granted and did not take back. With `topped_up` it "
            "equals the rest: `wallets`, `earnings`, `paid_out` and `platform`."
        ),
    ]
    wallets: Annotated[
        Money, Meta(description="What customers have, held or not, less their debts.")
    ]
    earnings: Money
    topped_up: Annotated[
        Money, Meta(description="What came in by card, less refunds and disputes.")
    ] = field(default_factory=Money)
    paid_out: Money = field(default_factory=Money)
    sealed_until: Annotated[
        datetime | None,
        Meta(description="The end of the sealed month that it started from, if it did."),
    ] = None


class SignInLinkRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Without `account`, a link to one's own. Only the operator may name another."""

    account: Slug | None = None
    member: Annotated[
        Slug | None, Meta(description="The NAME of the member ACCOUNT/NAME, if not the first one.")
    ] = None


class SignInLink(Struct, frozen=True):
    """It signs in once, and lets a new password be chosen without the old."""

    account: str
    url: str
    expires_at: datetime


class SignUpRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An account to open without the operator. Opening it accepts the terms of `GET /v1/site`."""

    name: str
    terms_version: Annotated[
        int | None, Meta(description="If given, it is refused unless these terms are in force.")
    ] = None


class SignUp(Struct, frozen=True, forbid_unknown_fields=True):
    """Whether anyone may open an account."""

    open: bool
